"""Run inside GDB: prints each number of each variable of each frame, with an expression for it.

A line is `leaf`, the frame's pc, how many frames with that pc came before, the expression
and the number, with tabs between them.
"""

import gdb

MOST_ELEMENTS = 6
INTEGERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_BOOL)


def elements(path, value, fortran, hops, inner=()):
    kind = value.type.strip_typedefs()
    # GDB 13 crashes if it is asked for a bound that is optimised out or assumed.
    if fortran and (value.is_optimized_out or "*" in str(kind)):
        return
    first, last = kind.range()
    for index in range(first, min(last + 1, first + MOST_ELEMENTS)):
        element = value[index]
        if not fortran:
            yield from leaves(f"{path}[{index}]", element, fortran, hops)
        elif element.type.strip_typedefs().code == gdb.TYPE_CODE_ARRAY:
            yield from elements(path, element, fortran, hops, (index, *inner))
        else:
            # Only GDB's own Fortran subscripts know of strides.
            name = f"{path}({','.join(map(str, (index, *inner)))})"
            yield from leaves(name, gdb.parse_and_eval(name), fortran, hops)


def members(path, value, fortran, hops, hidden=frozenset()):
    fields = [field for field in value.type.strip_typedefs().fields() if hasattr(field, "bitpos")]
    names = {field.name for field in fields if not field.is_base_class}
    for field in fields:
        if field.is_base_class or not field.name:
            yield from members(path, value[field], fortran, hops, hidden | names)
            # Of two members with one name, an expression can only name the first.
            hidden |= {each.name for each in field.type.strip_typedefs().fields()}
        elif field.name not in hidden and field.name.isidentifier():
            name = f"{path}{'%' if fortran else '.'}{field.name}"
            yield from leaves(name, gdb.parse_and_eval(name) if fortran else value[field], fortran, hops)


def leaves(path, value, fortran, hops):
    try:
        kind = value.type.strip_typedefs()
        if kind.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
            yield from leaves(path, value.referenced_value(), fortran, hops)
        elif kind.code in INTEGERS and kind.sizeof > 8:
            yield path, int(value.format_string(format="d"))
        elif kind.code in INTEGERS:
            yield path, int(value)
        elif kind.code == gdb.TYPE_CODE_FLT:
            yield path, repr(float(value))
        elif kind.code == gdb.TYPE_CODE_COMPLEX:
            for ours, theirs in (("real", "$_creal"), ("aimag", "$_cimag")):
                gdb.set_convenience_variable("z", value)
                yield f"{ours}({path})", repr(float(gdb.parse_and_eval(f"{theirs}($z)")))
        elif kind.code == gdb.TYPE_CODE_STRING:
            yield f"{path} == {value.format_string()}", 1
        elif kind.code == gdb.TYPE_CODE_ARRAY:
            yield from elements(path, value, fortran, hops)
        elif kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
            yield from members(path, value, fortran, hops)
        elif kind.code == gdb.TYPE_CODE_PTR:
            if not fortran and "synthetic" not in value.format_string():
                yield path, int(value)
            if hops and kind.target().strip_typedefs().code != gdb.TYPE_CODE_VOID:
                yield from leaves(path if fortran else f"(*{path})", value.dereference(), fortran, hops - 1)
    except (gdb.error, OverflowError, ValueError):
        pass


def symbols(frame):
    """What the frame's names mean, without the compiler's own tables."""
    block, seen = frame.block(), set()
    blocks = [(block, True)]
    while block.function is None:
        block = block.superblock
        blocks.append((block, True))
    for each, is_local in [*blocks, (block.static_block, False), (block.global_block, False)]:
        for symbol in each:
            name = symbol.name
            is_named = (
                name.replace("::", "").isidentifier()
                and name not in seen
                and "_MOD_" not in name
                and "::__" not in name
            )
            if is_named and (symbol.is_variable or symbol.is_argument or (symbol.is_constant and is_local)):
                seen.add(name)
                yield symbol


def main():
    frame, earlier = gdb.newest_frame(), []
    while frame is not None:
        if frame.type() != gdb.TAILCALL_FRAME and frame.function() is not None:
            frame.select()
            fortran = frame.language() == "fortran"
            for symbol in symbols(frame):
                try:
                    value = symbol.value(frame)
                except gdb.error:
                    continue
                for path, number in leaves(symbol.name, value, fortran, 1):
                    print("leaf", frame.pc(), earlier.count(frame.pc()), path, number, sep="\t")
            earlier.append(frame.pc())
        frame = frame.older()


main()
