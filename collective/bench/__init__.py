"""Measuring all-reduce, beside stock Gloo and a ring."""
