"""A few rows against a *slab* of dense columns at once, with the sums held in vector registers.

numba's own vectoriser keeps such sums in memory, which is two to four times slower, so this one loop is given
to LLVM as explicit vectors. LLVM splits them to whatever width the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

SLAB_COLUMNS = 64
# Only AVX-512 has the registers for several rows' sums.
ROWS = 4 if binding.get_host_cpu_features().get("avx512f") else 1


def _slab_sums(term: Callable[[Any, Any, Any], Any], n_rows: int) -> Any:
    """Compiles to `sums[r] = sum(term(values[r, at], slab[index]) for at, index in enumerate(indices))`.

    All arrays are C-ordered and unchecked: `values` has `n_rows` rows, and `slab` and `sums` SLAB_COLUMNS columns.
    """

    @intrinsic
    def slab_sums(typing: Any, values: Any, indices: Any, slab: Any, sums: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            data, features, table, out = (
                context.make_array(kind)(context, builder, array) for kind, array in zip(signature.args, arguments)
            )
            vector = ir.VectorType(context.get_value_type(sums.dtype), SLAB_COLUMNS)

            def line(array: Any, at: Any) -> Any:
                """The address of one of its rows, as a vector."""
                return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [at])

            def in_every_column(value: Any) -> Any:
                single = builder.insert_element(vector(None), value, cgutils.int32_t(0))
                return builder.shuffle_vector(single, single, ir.VectorType(cgutils.int32_t, SLAB_COLUMNS)(None))

            totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(n_rows)]
            with cgutils.for_range(builder, features.nitems) as loop:
                # y = slab[indices[at]]
                feature = builder.load(builder.gep(features.data, [loop.index]))
                y = builder.load(line(table, feature), align=4)
                for row, total in enumerate(totals):
                    # x = values[row, at]
                    place = builder.add(loop.index, builder.mul(features.nitems, loop.index.type(row)))
                    value = builder.load(builder.gep(data.data, [place]))
                    x = in_every_column(context.cast(builder, value, values.dtype, sums.dtype))
                    # total += term(x, y)
                    builder.store(builder.fadd(builder.load(total), term(builder, x, y), flags=["contract"]), total)
            for row, total in enumerate(totals):
                builder.store(builder.load(total), line(out, cgutils.intp_t(row)), align=4)

        return types.void(values, indices, slab, sums), build

    return slab_sums


def _absolute(builder: Any, vector: Any) -> Any:
    name = f"llvm.fabs.v{SLAB_COLUMNS}{vector.type.element.intrinsic_name}"
    kind = ir.FunctionType(vector.type, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [vector])


def _product(builder: Any, x: Any, y: Any) -> Any:
    return builder.fmul(x, y, flags=["contract"])


def _gap(builder: Any, x: Any, y: Any) -> Any:
    return _absolute(builder, builder.fsub(x, y))


def _squared_gap(builder: Any, x: Any, y: Any) -> Any:
    difference = builder.fsub(x, y)
    return _product(builder, difference, difference)


def _gap_beyond_zero(builder: Any, x: Any, y: Any) -> Any:
    """What a stored x adds to the L1 distance that a row of zeros would have."""
    return builder.fsub(_gap(builder, x, y), _absolute(builder, y))


dense_products = _slab_sums(_product, ROWS)
dense_gaps = _slab_sums(_gap, ROWS)
dense_squares = _slab_sums(_squared_gap, ROWS)
sparse_products = _slab_sums(_product, 1)
sparse_gaps = _slab_sums(_gap_beyond_zero, 1)
