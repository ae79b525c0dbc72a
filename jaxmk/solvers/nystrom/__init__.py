"""The approximate solver: as many random landmarks as the noise in the targets can tell apart."""
