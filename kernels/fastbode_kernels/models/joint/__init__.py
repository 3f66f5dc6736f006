"""A density at one point at a time, for calls from other compiled code.

With no batch to fill a vector, its lanes hold a layer's outputs or the base's components. Scratch memory is
on the stack, so calls share nothing. `entries` has the compiled functions, and `packing` their buffer.
"""
