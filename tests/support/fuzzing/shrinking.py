"""Makes a failing program small, by dropping statements and replacing nodes with their own children."""

import ast
import dataclasses


def shrink(program, still_fails):
    tree = ast.parse(program.source)

    def accepted():
        try:
            return still_fails(dataclasses.replace(program, source=ast.unparse(tree)))
        except Exception:
            return False

    while _shrink_children(tree, accepted):
        pass
    return dataclasses.replace(program, source=ast.unparse(tree))


def _shrink_children(node, accepted):
    shrunk = False
    for field, child in ast.iter_fields(node):
        if isinstance(child, list):
            for index in reversed(range(len(child))):
                shrunk |= _shrink_item(child, index, accepted)
        elif isinstance(child, ast.expr):
            for smaller in _operands(child):
                setattr(node, field, smaller)
                if accepted():
                    shrunk, child = True, smaller
                    break
                setattr(node, field, child)
            shrunk |= _shrink_children(child, accepted)
    return shrunk


def _shrink_item(items, index, accepted):
    item = items[index]
    if not isinstance(item, ast.AST):
        return False
    if isinstance(item, ast.expr):
        replacements = [[operand] for operand in _operands(item)]
    else:
        bodies = [getattr(item, name, None) for name in ("body", "orelse", "finalbody")]
        replacements = [[], *filter(None, bodies)]
    for replacement in replacements:
        items[index : index + 1] = replacement
        if accepted():
            return True
        items[index : index + len(replacement)] = [item]
    return _shrink_children(item, accepted)


def _operands(expression):
    if isinstance(expression, ast.Constant | ast.Name):
        return []
    children = [child for child in ast.iter_child_nodes(expression) if isinstance(child, ast.expr)]
    return [ast.Constant(0), *children]
