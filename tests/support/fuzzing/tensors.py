"""The part of the grammar that needs torch. Every `tensor` has the shape (2, 2)."""

from .grammar import blocks, table

PREFIXES = {"tensor": "w"}
LEAVES = {
    "tensor": table("""
        torch.ones(2, 2);; torch.arange(4.0).view(2, 2);; torch.tensor([[1.0, -2.0], [0.5, 3.0]])
        torch.eye(2);; torch.arange(6.0).view(2, 3)[:, 1:];; torch.full((2, 2), 2.0, requires_grad=True)
        torch.rand(2, 2)
    """),
}
EXPRESSIONS = {
    "tensor": table("""
        $tensor + $tensor;; $tensor * $int;; $float - $tensor;; $tensor @ $tensor;; $tensor.t();; -$tensor
        $tensor.relu();; torch.sin($tensor);; $tensor.clone();; $tensor.detach();; $tensor.contiguous()
        $tensor.view(4).view(2, 2);; $tensor[$index].expand(2, 2);; $tensor.sum(0, keepdim=True) + $tensor
        torch.where($tensor > 0, $tensor, $float);; torch.stack([$tensor, $tensor])[$index];; $.tensor.add_(1)
        torch.cat(($tensor, $tensor), dim=1).chunk(2, 1)[1];; torch.nn.functional.dropout($tensor, 0.5)
        $tensor.double().float();; $tensor.float();; $tensor.max(0).values * $tensor
        torch.randn_like($tensor);; sum(n * $.tensor for n in range(1, 3));; $tensor if $bool else $tensor
        note($tensor);; $tensor[...]
    """),
    "any": table("$tensor;; $tensor;; $tensor;; $tensor;; $tensor.shape;; $tensor.unbind();; $tensor.dtype")
    * 3,
    "int": table("$tensor.size(0);; $tensor.ndim;; len($tensor);; $tensor.stride(0);; $tensor.numel()"),
    "bool": table(
        "$tensor.requires_grad;; $tensor.is_contiguous();; $.tensor is $.tensor;; torch.is_grad_enabled()"
    ),
    "key": table("$.tensor"),
    "manager": table("torch.no_grad();; torch.enable_grad();; torch.set_grad_enabled($bool)"),
}
SIMPLE = 5 * table("""
    $=tensor = $tensor;; $=tensor = $tensor;; $=tensor += $tensor;; $.tensor.mul_(2);; $.tensor[0] = $float
    $.tensor[:, $index] += 1;; $.tensor.t().sub_($tensor.clone());; log.append($tensor)
    $.list.append($tensor);; $.dict[$key] = $tensor;; $.obj.extra = $tensor;; $.tensor.tag = $any
    $.tensor.copy_($tensor.clone())
""")
BREAKS = table("log.append($tensor.sum().item());; log.append($tensor.tolist());; $tensor.sum().backward()")
BREAKS += blocks("if $tensor.sum() > 3:\n    $block")
CHANGES = table("""
    $=tensor = $.tensor;; $=tensor = $.tensor.t();; $=tensor = $tensor;; $=tensor = $.tensor.double()
    $.tensor.requires_grad_();; $.tensor.data = torch.ones(2, 2, 2);; $.tensor.add_(1);; $=any = $.tensor
""")
