import equinox as eqx

Storable = eqx.Module
