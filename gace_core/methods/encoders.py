"""The two GACE methods, and any other that trains a graph encoder."""

import numpy as np
from pyspark.sql import SparkSession

from gace_core.ctr.ad_embedding import ProportionalEmbedding
from gace_core.embedding.encoders import Encoder, GaceEncoder, PaperEncoder
from gace_core.embedding.fit import fit_encoder
from gace_core.embedding.neighbourhoods import Neighbourhoods
from gace_core.embedding.objective import VgaeObjective
from gace_core.embedding.parts import PartShards
from gace_core.embedding.versions import ENCODER_FILE
from gace_core.methods.base import FrozenMethod
from gace_core.training.loop import History
from gace_core.training.team import Team
from gace_core.training.weights import load_weights


class EncoderMethod(FrozenMethod):
    encoder: type[Encoder]
    objective = VgaeObjective

    @property
    def parts(self) -> PartShards:
        return PartShards(self.data.graph, f"{self.folder}/parts", self.data.config.vgae.part_size)

    def prepare(self, spark: SparkSession) -> None:
        if self.parts.is_cut:
            self.parts.write(spark, self.data.seed, self.data.config.training.workers)

    def fit(self, team: Team) -> History:
        data = self.data
        return fit_encoder(
            team, self.encoder, self.parts, data.config.vgae, data.seed, self.folder, self.objective
        )

    def refreshed(self, ads: Neighbourhoods) -> np.ndarray:
        encoder = self.encoder(self.data.knowledge, self.data.config.vgae.width)
        load_weights(encoder, f"{self.folder}/{ENCODER_FILE}")
        return encoder.embed(ads)


class Gace(EncoderMethod):
    encoder = GaceEncoder
    embedding = ProportionalEmbedding


class GacePaper(EncoderMethod):
    encoder = PaperEncoder
