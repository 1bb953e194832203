"""Converts the model versions and exports of earlier formats as they are loaded."""
