import numpy as np
import pytest

from gace_core.model.features.letters import letter_vectors

TEXTS = [
    "Trail shoes, half price",
    "",
    "a",
    "trail  SHOES, half price",
    "무료 배송 이벤트",
    "Rain jacket",
]


def test_a_text_gets_the_same_vector_alone_and_among_others():
    alone = np.vstack([letter_vectors([text]) for text in TEXTS])
    np.testing.assert_array_equal(letter_vectors(TEXTS), alone)
    assert np.linalg.norm(alone, axis=1) == pytest.approx([1, 0, 0, 1, 1, 1])
    np.testing.assert_array_equal(alone[0], alone[3])


def test_the_product_of_two_vectors_is_about_their_share_of_common_runs():
    def runs(text):
        return {text[at : at + n] for n in (2, 3, 4) for at in range(len(text) - n + 1)}

    first, second = "trail shoes, half price today", "rain jacket, half price today"
    common = len(runs(first) & runs(second)) / np.sqrt(len(runs(first)) * len(runs(second)))
    one, other, unrelated = letter_vectors([first, second, "무료 배송 이벤트 참여"])
    assert one @ other == pytest.approx(common, abs=0.12)
    assert abs(one @ unrelated) < 0.15
