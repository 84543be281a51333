"""From the IR to machine code, with the kernels for dosing and for solving."""
