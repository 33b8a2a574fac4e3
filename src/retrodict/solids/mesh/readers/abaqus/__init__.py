"""Input decks of Abaqus and CalculiX, flat or as Abaqus/CAE writes them.

Read `deck.py` first. `cards.py` has the syntax, `keywords.py` says which cards are obeyed, refused
or passed over, `geometry.py` reads nodes and elements, and `sets.py` sets and surfaces.

meshio's reader is not used. It passes over cards that move or add nodes, ends a block at a comment,
keeps only the last block of nodes, and knows few of the element types.
"""
