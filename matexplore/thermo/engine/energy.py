"""Tables from which one chain quickly works out the change of energy at a site.

The sum of a label's linear terms is its *field*, which the chain keeps up to date. Each higher term
is one bit, set if the product is negative. The bits of all terms are an XOR of table rows, one for
every four spins, and terms with the same coefficient are counted a word at a time.
"""

from typing import NamedTuple

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.engine.terms import Terms, equal_runs, in_every_cell, stacked

_MOST_BYTES = 1 << 30
_WORD = 64  # bits
_NEAR_MULTIPLE = 16  # the kernel takes four groups of four spins at a time
_PARTNER_MULTIPLE = 16  # whole vectors are searched faster


class Tables(NamedTuple):
    """The terms of every site. `active` stands for the mixing sites of a primitive cell."""

    levels: Floats  # (active, labels): the energy with no partners, and every higher term positive
    partner_counts: Integers  # (active,): the number of linear terms
    partners: np.ndarray  # (sites, any): the spin in each linear term
    weights: Floats  # (active, labels, any): the coefficient of each linear term
    near: np.ndarray  # (sites, 4 groups): the spins in the higher terms
    sign_rows: np.ndarray  # (active, 16 groups, words): the bits that each state of a group flips
    word_starts: Integers  # (active, labels + 1): where each label's words begin
    word_gains: Floats  # (active, words): what each bit that is set adds to the energy


class _SiteTables(NamedTuple):
    """One site's part of `Tables`, for the site in cell 0."""

    levels: Floats
    partners: Integers
    weights: Floats
    near: Integers
    spin_bits: np.ndarray  # (near spins, words): the terms that each is a factor of
    word_starts: Integers
    word_gains: Floats


def tables_of(terms: list[Terms], sites: Sites) -> Tables:
    """The tables for the terms of each mixing site in cell 0."""
    parts = [_site_tables(site_terms) for site_terms in terms]
    _check_memory(parts, sites)
    partners = stacked([part.partners for part in parts])
    padding = -partners.shape[1] % _PARTNER_MULTIPLE
    partners = np.pad(partners, [(0, 0), (0, padding)])
    return Tables(
        levels=np.array([part.levels for part in parts]),
        partner_counts=np.array([len(part.partners) for part in parts]),
        partners=in_every_cell(sites, partners),
        weights=stacked([part.weights for part in parts]),
        near=in_every_cell(sites, stacked([part.near for part in parts])),
        sign_rows=stacked([_sign_rows(part.spin_bits) for part in parts]),
        word_starts=np.array([part.word_starts for part in parts]),
        word_gains=stacked([part.word_gains for part in parts]),
    )


def _check_memory(parts: list[_SiteTables], sites: Sites) -> None:
    partners = max(len(part.partners) for part in parts)
    near = max(len(part.near) for part in parts)
    words = max(len(part.word_gains) for part in parts)
    spin_list_bytes = (partners + near) * len(sites) * 4
    sign_row_bytes = len(parts) * near * words * 32  # 16 words of 8 bytes for every 4 spins
    if spin_list_bytes + sign_row_bytes > _MOST_BYTES:
        raise InputError(
            f"{len(sites):,} sites are too many for a model of this range; use a smaller cell"
        )


def _site_tables(terms: Terms) -> _SiteTables:
    """Sort one site's terms into the constant, the linear and the higher ones."""
    spins, coefficients = terms
    degrees = (spins >= 0).sum(1)
    is_used = coefficients.any(1)
    is_linear = (degrees == 1) & is_used
    is_higher = (degrees > 1) & is_used
    higher_spins = spins[is_higher]
    near = np.unique(higher_spins[higher_spins >= 0])
    padded_near = np.pad(near, (0, -len(near) % _NEAR_MULTIPLE))

    # Each run of terms with one coefficient gets a word, and each of its terms a bit in that.
    word_starts = [0]
    word_gains: list[float] = []
    placed: list[tuple[Integers, Integers]] = []
    for of_label in coefficients[is_higher].T:
        rows, lengths, run_coefficients = equal_runs(of_label, most=_WORD)
        first_bits = _WORD * (word_starts[-1] + np.arange(len(lengths)))
        first_terms = lengths.cumsum() - lengths
        bit_numbers = np.arange(len(rows)) + (first_bits - first_terms).repeat(lengths)
        placed.append((higher_spins[rows], bit_numbers))
        word_gains += (-2 * run_coefficients).tolist()
        word_starts.append(word_starts[-1] + len(lengths))

    # The last row takes the bits of the factors that a shorter term lacks.
    spin_bits = np.zeros((len(padded_near) + 1, word_starts[-1]), np.uint64)
    for factors, bit_numbers in placed:
        spin_rows = np.where(factors >= 0, np.searchsorted(near, factors), -1)
        words, bits = np.divmod(bit_numbers, _WORD)
        masks = np.uint64(1) << bits.astype(np.uint64)
        np.bitwise_or.at(spin_bits, (spin_rows, words[:, None]), masks[:, None])

    return _SiteTables(
        levels=coefficients[degrees == 0].sum(0) + coefficients[is_higher].sum(0),
        partners=spins[is_linear, 0],
        weights=coefficients[is_linear].T,
        near=padded_near,
        spin_bits=spin_bits[:-1],
        word_starts=np.array(word_starts),
        word_gains=np.array(word_gains),
    )


def _sign_rows(spin_bits: np.ndarray) -> np.ndarray:
    """(16 groups, words): the XOR of every subset of each four spin_bits: (spins, words)."""
    words = spin_bits.shape[1]
    groups = spin_bits.reshape(len(spin_bits) // 4, 4, words)
    rows = np.zeros((len(groups), 16, words), np.uint64)
    for spin in range(4):
        known = 1 << spin  # the subsets of the earlier spins
        rows[:, known : 2 * known] = rows[:, :known] ^ groups[:, spin, None]
    return rows.reshape(16 * len(groups), words)
