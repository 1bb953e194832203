"""Advice for an advertiser, from an export alone."""
