"""Measures a headline's length, punctuation and figures, which sentence models pass over."""

import numpy as np
import pandas as pd

MARKS = (
    r"[?？]",
    r"[?？]\W*$",
    r"[!！]",
    r"[.。]$",
    r"[.?!] \S|[。？！]\S",
    # Three sentences. Tried from every mark, a long text would take seconds.
    r"(?m)^(?>.*?[.?!。？！] ?\S).*[.?!。？！] ?\w",
    r"\.\.\.|…",
    r"[:：]",
    r"[,，]",
    r"[(（]",
    r"(?:^| )['\"‘“„«]",
    r"\d",
    r"^\d",
    r"[%$€£¥]",
    r"\b[A-Z]{3,}\b",
)
USUAL_CHARACTERS, USUAL_WORDS = 60, 10
WIDTH = 2 + len(MARKS)


def style_vectors(headlines: pd.Series) -> np.ndarray:
    """[ads, WIDTH]; zero for an ad without text."""
    texts = headlines.astype(object).where(headlines.notna(), "").str
    lengths = [texts.len() / USUAL_CHARACTERS, (1 + texts.count(" ")) / USUAL_WORDS]
    logarithms = [np.log(length.where(texts.len() > 0, 1)) for length in lengths]
    return np.column_stack([*logarithms, *map(texts.contains, MARKS)]).astype(np.float32)
