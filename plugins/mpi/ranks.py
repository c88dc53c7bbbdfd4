#!/usr/bin/python3 -IS
"""ranks.c, for a node that has no compiler."""

import os
import sys
from ctypes import CDLL, RTLD_GLOBAL, byref, c_char, c_int, create_string_buffer

mpi = CDLL("libmpi.so.40", RTLD_GLOBAL)
world, integer, add = (byref(c_char.in_dll(mpi, f"ompi_mpi_{name}")) for name in ("comm_world", "int", "op_sum"))
rank, size, heard, node = c_int(), c_int(), c_int(), create_string_buffer(256)

mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, byref(rank))
mpi.MPI_Comm_size(world, byref(size))
mpi.MPI_Get_processor_name(node, byref(c_int()))
mpi.MPI_Allreduce(byref(c_int(1)), byref(heard), 1, integer, add, world)
os.write(1, b"rank %d of %d on %s\n" % (rank.value, heard.value, node.value))
mpi.MPI_Finalize()
sys.exit(heard.value != size.value)
