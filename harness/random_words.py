"""Random instruction words that fit one pattern of a table of encodings."""

from warplens.encoding import fields, templates


def random_words(pattern, chooser, count):
    """Yield words of a pattern whose fields are random, or have the values that are printed specially."""
    numbers = {
        slot.mask: slot.bits for slot in templates.slots(pattern.template) if isinstance(slot, fields.NumberField)
    }
    for _ in range(count):
        word = pattern.bits | chooser.getrandbits(128) & templates.mask_of(pattern.template)
        for bits in numbers.values():
            if chooser.random() < 0.5:
                word = word & ~bits.mask | bits.placed(
                    chooser.choice((0, 1, -1, -1, -2, 1 << chooser.randrange(bits.width)))
                )
        yield word
