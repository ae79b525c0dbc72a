import equinox as eqx

from .modules import with_fields as with_fields

Storable = eqx.Module
