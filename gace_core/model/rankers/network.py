"""A CTR model with its fields and an ad embedding, ready to train and score."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gace_core.config import CtrConfig
from gace_core.model.embedders.effects import CLICK_EFFECT, CONVERSION_EFFECT
from gace_core.model.embedders.neighbourhoods import COLD_VIEW, PRIOR_VIEW
from gace_core.model.features.space import PAGE_COLUMN, UNKNOWN, FeatureSpace
from gace_core.model.inputs import LIVE_COLUMNS
from gace_core.model.rankers.ad_embedding import FrozenEmbedding, IdEmbedding
from gace_core.model.rankers.behaviour import ACTIVITY_NUMBERS
from gace_core.model.rankers.fields import Fields
from gace_core.model.rankers.live_head import LiveHead
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.models.base import Behaviour, Inputs, SequenceModel, Shape
from gace_core.model.training.loop import Clock, Objective
from gace_core.model.training.shards import Batch

# Each field is hidden on this share of rows, so that the model learns what to do without it.
UNKNOWN_SHARE = 0.03
# Random numbers are looked up by a row's key, so a row gets the same ones on any worker.
RANDOM_ROWS = 1021
# The attributes' values must not overfit in the epochs that the statistics need.
LIVE_ID_RATE_FACTOR = 0.5
ROW_INPUTS = ("categories", "numbers", "tags", "activity", "offset", "signals", *LIVE_COLUMNS)


def exposed_losses(logits: Tensor, labels: Tensor, exposure: Tensor) -> Tensor:
    """Return the log loss of σ(logit) × exposure: the share of its chance that a row has had.

    A low slot has a small share, and so has a click whose conversion may be still to come.
    """
    log_chance = (functional.logsigmoid(logits) + exposure.clamp(min=1e-9).log()).clamp(max=-1e-6)
    return -labels * log_chance - (1 - labels).clamp(min=0) * (-log_chance.expm1()).log()


def _effect_place(space: FeatureSpace, ads: IdEmbedding) -> int | None:
    """Return which number of an ad's stored vector is added to the logit, if any is."""
    if space.conversions:
        return CONVERSION_EFFECT if space.conversions.has_prior else None
    return CLICK_EFFECT if space.adds_effect and ads.holds_effect else None


def _are_ids_spare(space: FeatureSpace, ads: IdEmbedding) -> bool:
    """Tell whether a frozen model does better without ids, as it does where content tells much."""
    if space.keeps_spare_ids or not ads.replaces_ids:
        return False
    return ads.has_trusted_prior or not space.adds_effect


class ClickNetwork(Objective):
    def __init__(
        self,
        space: FeatureSpace,
        embedding: Callable[[int], IdEmbedding],
        config: CtrConfig,
        seed: int,
    ) -> None:
        """`embedding` makes the ad embedding for a given width."""
        super().__init__()
        self.config, self.seed = config, seed
        self.reads_behaviour = issubclass(MODELS[config.model], SequenceModel)
        # Each vector's last number is its first-order weight.
        width = config.width + 1
        numbers = len(space.scalers) + ACTIVITY_NUMBERS * self.reads_behaviour
        torch.manual_seed(seed)
        # Live statistics say what an id would, and a learnt id would count the same clicks again.
        self.unused_rows = space.user_buckets if space.live else 0
        self.fields = Fields(
            space.table_rows - self.unused_rows,
            space.categorical_fields,
            numbers,
            width,
            len(space.tags),
        )
        fields = 1 + self.fields.count + bool(space.live)
        self.model = MODELS[config.model](Shape(fields, config.width, config.history))
        self.live = LiveHead(space.live, width, 2 * width) if space.live else None
        # Made last, so that arms start alike in all else.
        self.ads = embedding(width)
        self.effect_place = _effect_place(space, self.ads)
        if self.reads_behaviour or self.ads.needs_ids:
            return
        if space.live or _are_ids_spare(space, self.ads):
            self.ads.drop_ids()
        if space.live:
            self.id_rate_factor = LIVE_ID_RATE_FACTOR

    def forward(self, batch: Batch, shift: Tensor | None = None) -> Tensor:
        """[rows] logits. `shift` is added to the candidate ads' vectors."""
        ads, view_codes = torch.tensor(batch["ad_index"]), torch.tensor(self._views(batch["view"]))
        ad = self.ads(ads, view_codes)
        inputs = {name: torch.tensor(batch[name]) for name in ROW_INPUTS if name in batch}
        if self.effect_place is not None and isinstance(self.ads, FrozenEmbedding):
            inputs["ad_embedding"] = self.ads.stored(ads, view_codes)
        behaviour = self.behaviour(batch) if self.reads_behaviour else None
        return self.logits(ad if shift is None else ad + shift, inputs, behaviour)

    def logits(self, ad: Tensor, inputs: dict[str, Tensor], behaviour: Behaviour | None) -> Tensor:
        """Return the logits for the ads' vectors and the ROW_INPUTS."""
        # The rows of a sequence model also reach its conversion model, which reads no behaviour.
        read = ("numbers", "activity") if self.reads_behaviour else ("numbers",)
        numbers = [inputs[name] for name in read if name in inputs]
        inputs = inputs | {
            name: (inputs[name] - self.unused_rows).clamp(min=UNKNOWN)
            for name in ("categories", "tags")
            if name in inputs
        }
        fields = self.fields(inputs["categories"], numbers, inputs.get("tags"))
        parts = [ad[:, None], fields]
        effect = None if self.effect_place is None else inputs["ad_embedding"][:, self.effect_place]
        if self.live:
            context = torch.cat([ad, fields[:, PAGE_COLUMN]], dim=1)
            signals = inputs.get("signals")
            parts.append(
                self.live(inputs["sums"], inputs["times"], context, effect, signals)[:, None]
            )
        vectors = torch.cat(parts, dim=1)
        field_inputs = Inputs(vectors[..., :-1], vectors[..., -1].sum(dim=1), inputs["categories"])
        logits = inputs["offset"] + (
            self.model(field_inputs, behaviour) if behaviour else self.model(field_inputs)
        )
        if not self.live:
            return logits if effect is None else logits + effect
        # The models without a first-order term get the statistics' all the same.
        return logits if self.model.is_wide else logits + vectors[:, -1, -1]

    def _views(self, view_codes: np.ndarray) -> np.ndarray:
        return np.where(view_codes == COLD_VIEW, COLD_VIEW, PRIOR_VIEW) if self.live else view_codes

    def behaviour(self, batch: Batch) -> Behaviour:
        """The clicked ads through the same embedding as the candidate."""
        ads = batch["history"]
        view_codes = batch["history_views"] if "history_views" in batch else batch["view"][:, None]
        slots = np.flatnonzero(ads >= 0)
        # An ad is in many histories, and is embedded once per view.
        codes = (ads.astype(np.int64) * (PRIOR_VIEW + 1) + self._views(view_codes)).ravel()[slots]
        distinct, positions = np.unique(codes, return_inverse=True)
        embedded = self.ads(*map(torch.as_tensor, np.divmod(distinct, PRIOR_VIEW + 1)))[:, :-1]
        rows = np.zeros(ads.size, np.int64)
        rows[slots] = 1 + positions
        vectors = functional.pad(embedded, (0, 0, 1, 0)).index_select(0, torch.as_tensor(rows))
        vectors = vectors.view(*ads.shape, self.config.width)
        return Behaviour(torch.tensor(ads), vectors, torch.tensor(batch["gaps"]))

    def row_losses(self, batch: Batch, shift: Tensor | None = None) -> Tensor:
        labels, weights = torch.tensor(batch["label"]), torch.tensor(batch["sample_weight"])
        logits = self(batch, shift)
        if "exposure" in batch and ((batch["exposure"] != 1) | (batch["label"] > 1)).any():
            return weights * exposed_losses(logits, labels, torch.tensor(batch["exposure"]))
        return functional.binary_cross_entropy_with_logits(
            logits, labels, weights, reduction="none"
        )

    def loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        if "loss_share" in batch:
            batch = batch | {"sample_weight": batch["sample_weight"] * batch["loss_share"]}
        shown = self._with_hidden_values(batch, clock) if self.training else batch
        return self.row_losses(shown).sum(), float(batch["sample_weight"].sum())

    @torch.no_grad()
    def score(self, batch: Batch, shift: Tensor | None = None) -> np.ndarray:
        return torch.sigmoid(self(batch, shift).double()).numpy()

    def draws(self, batch: Batch, clock: Clock, count: int) -> np.ndarray:
        """[rows, count] numbers in [0, 1), new at every step."""
        random = np.random.default_rng([self.seed, clock.step])
        return random.random((RANDOM_ROWS, count), np.float32)[batch["key"] % RANDOM_ROWS]

    def _with_hidden_values(self, batch: Batch, clock: Clock) -> Batch:
        categories = batch["categories"]
        fields, ads = categories.shape[1], 1 + self.config.history * self.reads_behaviour
        draws = self.draws(batch, clock, fields + ads)
        view_codes = np.where(
            draws[:, fields:] < self.config.cold_share, COLD_VIEW, batch["view"][:, None]
        )
        if "tags" in batch:
            batch = batch | {
                "tags": np.where(draws[:, :1] > 1 - UNKNOWN_SHARE, UNKNOWN, batch["tags"])
            }
        return batch | {
            "categories": np.where(draws[:, :fields] < UNKNOWN_SHARE, UNKNOWN, categories),
            "view": view_codes[:, 0],
            "history_views": view_codes[:, 1:],
        }
