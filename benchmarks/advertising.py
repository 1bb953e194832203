"""Two advertising logs, from `init` to a ranking by value.

    python -m benchmarks advertising ipinyou|display DATA_FOLDER EMPTY_FOLDER [KEY.PATH=VALUE ...]

DATA_FOLDER has `ipinyou/` and `conversions/display-daily.parquet`.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

import gace_core
from gace_core.commands.init.stage import init
from gace_core.commands.training import run

CREATIVE = ["creative_id", "advertiser_id", "slot_width", "slot_height"]


def ipinyou(data: Path, folder: Path) -> tuple[list[str], dict]:
    """The log has no catalogue, so one is made of what each creative always has."""
    for file in (data / "ipinyou").glob("*.parquet"):
        shutil.copyfile(file, folder / file.name)
    log = pd.read_parquet(folder / "impressions.parquet")
    ads = log[CREATIVE].drop_duplicates("creative_id").astype(str)
    ads.assign(size=ads.pop("slot_width") + "x" + ads.pop("slot_height")).to_csv(
        folder / "ads.csv", index=False, columns=[*CREATIVE[:2], "size"]
    )
    # A slot's id has 5,065 values, and so is a feature and no page.
    settings = [
        "columns.page_id=ad_exchange",
        "categorical=[slot_id, slot_visibility, slot_format]",
    ]
    visit = {"page_id": "1", "ads": list(ads.drop_duplicates("advertiser_id")["creative_id"][:4])}
    return [f"impressions.{setting}" for setting in settings], visit


def display(data: Path, folder: Path) -> tuple[list[str], dict]:
    """The report has no year, so it gets one."""
    report = pd.read_parquet(data / "conversions/display-daily.parquet").drop_duplicates()
    days = pd.to_datetime(report.pop("month") + " " + report.pop("day").astype(str) + " 2020")
    report = report.assign(date=days.dt.date, placement=report["placement"].fillna("unknown"))
    report.rename(columns={"campaign_number": "campaign"}).to_csv(
        folder / "report.csv", index=False
    )
    ads = [f"camp {number} | {size}" for number in (1, 2) for size in ("300 x 250", "728 x 90")]
    return ["impressions.categorical=[user_engagement]"], {"page_id": "ghi", "ads": ads}


def main() -> None:
    data, folder = (Path(argument).resolve() for argument in sys.argv[2:4])
    folder.mkdir(parents=True)
    settings, visit = {"ipinyou": ipinyou, "display": display}[sys.argv[1]](data, folder)
    print(init(list(map(str, folder.iterdir())), str(folder / "gace.yaml")))
    studies = ["embeddings=[id, gace]", "cross_page=false", "intervals=false"]
    settings += ["seed=10", *(f"evaluation.{setting}" for setting in studies), *sys.argv[4:]]
    config = gace_core.load_config(folder / "gace.yaml", settings)
    print(*run(gace_core.start_spark(small=True), config).notes, sep="\n\n")
    bids = [{"cpa": 20.0}, {"cpa": 20.0}, {"cpc": 0.4}, {"cpm": 0.5}]
    print(*gace_core.Ranker.load(folder / "warehouse/exports").rank(**visit, bids=bids), sep="\n")


if __name__ == "__main__":
    main()
