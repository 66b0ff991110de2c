"""Matching one catalogue's arms and columns to another's, by name."""

import numpy as np

from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.catalogue.change import CatalogueChange
from evenhand.bandits.catalogue.columns import FeatureColumns
from evenhand.bandits.numeric.layout import ARM_COLUMNS, ARMS, COLUMNS, FACTORS, Ints
from evenhand.bandits.state.model import Model
from evenhand.bandits.state.transfer.portable_model import Numbering


def missing_arms(source: Catalogue, target: Catalogue, now: float | None) -> list[str]:
    """Return the arms that `target` could gain: not those that it removed, or that have expired."""
    arms, expired = target.arms, set(source.arms.expired(now))
    new = (arm for arm in source.arms.offered() if arm not in arms.row_of)
    return [arm for arm in new if arm not in arms.tombstones and arm not in expired]


def change_to_hold(source: Catalogue, arms: list[str]) -> CatalogueChange:
    """Return the change that adds these of a catalogue's arms as they are, and all its columns."""
    table = source.arms
    return CatalogueChange(
        columns=source.columns.names[1:],
        arms=[arm for arm in arms if arm in table.implicit],
        offer=[arm for arm in arms if arm not in table.implicit],
        retire=[arm for arm in arms if arm in table.retired],
        arm_features={arm: table.features[arm] for arm in arms if arm in table.features},
        attributes={arm: table.attributes[arm] for arm in arms if arm in table.attributes},
        lifetimes={arm: span for arm in arms if (span := table.lifetime(arm)) != (None, None)},
    )


def change_of_factors(model: Model, target: Catalogue) -> CatalogueChange:
    """Return the change that gives `target` the factors that a model learned with."""
    ours, held = model.catalogue.factors, target.arms.row_of
    factors = {arm: own for arm, own in ours.by_arm.items() if arm in held}
    is_read = any(FACTORS in array.axes for array in model.layout.values())
    if not is_read or (ours.history, factors) == (target.factors.history, target.factors.by_arm):
        return CatalogueChange()
    return CatalogueChange(history=ours.history, factors=factors, resets_factors=True)


def numbering(source: Catalogue, target: Catalogue) -> Numbering:
    rows = [target.arms.row_of.get(arm, -1) for arm in source.arms.ids]
    return {
        ARMS: np.array(rows, np.int64),
        COLUMNS: _columns(source.columns, target.columns),
        ARM_COLUMNS: _columns(source.arm_columns, target.arm_columns),
    }


def _columns(source: FeatureColumns, target: FeatureColumns) -> Ints:
    """The hashed columns follow the named ones, and a name is hashed alike in every catalogue."""
    column_of = {name: column for column, name in enumerate(target.names)}
    named = [column_of.get(name, -1) for name in source.names]
    hashed = np.arange(source.width() - len(source.names)) + len(target.names)
    return np.concatenate([named, np.where(hashed < target.width(), hashed, -1)])
