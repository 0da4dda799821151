"""The stand-in for cuRAND's host interface. Its generators give a GPU's numbers, in a GPU's order."""
