"""The rules for the registers that a warpgroup's matrix instructions use while their warp runs on."""

from collections import defaultdict

from oracle.sites import WARPGROUP_PRODUCTS


class MatrixRegisters:
    """Keeps each instruction's latest use of each register of a warp, and compares a new use with those."""

    def __init__(self, order):
        self._order = order
        self._by_products = defaultdict(dict)  # For a warp and a register: the time of each product's latest use.
        self._since_fence = defaultdict(lambda: defaultdict(set))  # For a warp and a register: its other users.

    def conflicts(self, step, site):
        """Yield the site of each earlier use of a register that conflicts with this step's."""
        if not step.executing or not site.meaning:
            return
        unfenced = self._since_fence[step.warp]
        if site.is_matrix_fence:
            unfenced.clear()
        for register in site.registers:
            products = self._by_products[step.warp, register]
            if site.opcode in WARPGROUP_PRODUCTS:
                yield from (other for other in unfenced[register] if _conflict(site, other, register))
                products[site] = self._order.now
            else:
                done = self._order.views[step.executing[0]].known.get((step.warp, "matrices"), -1)
                pending = (product for product, time in products.items() if time > done)
                yield from (product for product in pending if _conflict(site, product, register))
                unfenced[register].add(site)


def _conflict(one, other, register):
    return register in one.meaning.writes or register in other.meaning.writes
