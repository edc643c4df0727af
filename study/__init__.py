"""Ablation studies for domain adaptation and identifiable representation learning.

The functions behind the commands are in `study.api`.
"""
