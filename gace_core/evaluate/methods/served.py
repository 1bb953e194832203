"""An embedder of the registry in a backtest, fitted by the code that `train-vgae` runs."""

from collections.abc import Callable

from pyspark.sql import SparkSession

from gace_core.evaluate.methods.base import FrozenMethod
from gace_core.model.embedders.base import Embedder
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.training.encoder.parts import PartShards


class ServedMethod(FrozenMethod):
    embedder: type[Embedder]

    @classmethod
    def of(cls, embedder: type[Embedder]) -> type["ServedMethod"]:
        return type(embedder.__name__, (cls,), {"embedder": embedder})

    @property
    def embedding(self) -> Callable[..., FrozenEmbedding]:
        return self.embedder.ad_embedding_in(self.folder)

    @property
    def parts(self) -> PartShards:
        return PartShards(self.data.graph, f"{self.folder}/parts", self.data.config.vgae.part_size)

    def prepare(self, spark: SparkSession) -> None:
        if self.parts.is_cut:
            self.parts.write(spark, self.data.seed, self.data.config.training.workers)

    def fit(self, process_group: ProcessGroup) -> History:
        return self.parts.fit(
            process_group, self.embedder, self.data.config.vgae, self.data.seed, self.folder
        )
