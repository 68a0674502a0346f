"""What tensor programs are made of. A template need not suit every tensor: each is tried before it is kept.

`$x` is a tensor, `$g` one that requires a gradient, `$r` such a result, `$h` one that can take a hook, `$t`
one that is written to, and `$y` one that is read while `$t` is written. `$v` is a new variable. A hole that
is repeated is filled alike, unless a digit tells it apart, as in `$x2`. Most other holes are keys of `WORDS`.
`;` separates the lines of one template.
"""

from fuzzing.grammar import blocks, table

WORDS = {
    "s": table("s;; s;; s;; k;; 2;; 0.5;; -1.5;; 0.1;; 1;; 0"),
    "dim": table("0;; -1"),
    "dtype": [
        f"torch.{name}" for name in table("float32;; float64;; bfloat16;; float16;; int64;; int32;; bool")
    ],
    "weight": table("net.w0;; net.w1;; net.w2"),
    "buffer": table("net.mean;; net.var"),
    "flag": table("True;; False"),
}

ARITHMETIC = table("""
    $x + $x2;; $x - $x2;; $x * $x2;; $x * $x2;; $x / ($x2.abs() + 1);; $x / ($buffer + 1);; $x * $buffer
    $x * ($x2 + 1);; $x // ($x2.abs() + 1);; $x // 2;; $x % 3;; -$x;; $x.abs();; $x.sin();; $x.tanh()
    $x.relu();; $x.sigmoid();; $x.tanh().exp();; $x.square();; $x.square().mean().sqrt();; $x.abs().sqrt()
    $x.floor();; $x.abs().log1p();; F.gelu($x);; F.silu($x);; $x.clamp(-1, 1);; torch.maximum($x, $x2)
    $x > $x2;; torch.where($x > 0, $x2, $x3);; $x.masked_fill($x2 < 0, $s);; torch.lerp($x, $x2, 0.25)
    $x.sum();; $x.mean();; $x.sum($dim, keepdim=$flag);; $x.mean($dim, keepdim=True);; $x.amax($dim)
    $x.max($dim).values;; $x.norm();; $x.argmax($dim);; $x.cumsum($dim);; $x.softmax($dim)
    $x.logsumexp($dim);; $x.sort(dim=$dim, stable=True).values;; $x.flip($dim);; $x.roll(1, $dim);; $x.tril()
    torch.cat([$x, $x2], $dim);; torch.stack([$x, $x2]);; $x.clone();; F.pad($x, (1, 0));; $x.repeat(2, 1)
    $x.to($dtype);; $x.to($dtype);; $x.float();; $x.type_as($x2);; torch.zeros_like($x)
    $x.new_ones($x.shape);; $x * 1;; $x + 0;; torch.pow(2, $x.tanh())
""")
LAYERS = table("""
    $x @ $weight;; $x @ $weight;; F.linear($x, $weight, net.bias);; F.linear($x.float(), $weight).tanh()
    $x @ $x2.mT;; $x + net.bias;; $x * net.bias;; F.layer_norm($x, net.bias.shape, net.var, net.bias)
    F.embedding(i, $x);; F.batch_norm($x, net.mean, net.var, None, net.bias, training=$flag)
    F.mse_loss($x, $x2.expand_as($x));; F.conv2d($x, $weight[:2, :2, None, None]);; F.avg_pool2d($x, 2)
    (net.bias * $x).square().mean().sqrt();; F.scaled_dot_product_attention($x[None], $x2[None], $x2[None])[0]
""")
SCALARS = table("""
    $x + $s;; $x * $s;; $s - $x;; $x / (abs($s) + 1);; $x == $s;; $x > $s;; $x.clamp(max=$s)
    $x * (s * 2 + k);; torch.tensor(k);; torch.tensor(s);; torch.tensor([k, 1]);; torch.as_tensor(s * k)
    torch.full_like($x, $s);; torch.full($x.shape, $s);; torch.add($x, $x2, alpha=$s);; $x.bfloat16() + s
    $x.half() * s;; $x / $x.numel();; $x * $x.shape[0];; torch.arange($x.shape[-1]) * $s;; $x[: k % 3]
    torch.where($x > 0, $x, $s);; $x.long() + k
""")
VIEWS = table("""
    $x.t();; $x.t();; $x.transpose(0, -1);; $x[0];; $x[1:];; $x[..., ::2];; $x[..., -1];; $x[None];; $x[...]
    $x.view(-1);; $x.reshape(-1);; $x.flatten();; $x.contiguous();; $x.contiguous();; $x.squeeze()
    $x.detach();; $x.data;; $x.unsqueeze(-1);; $x.expand(2, *$x.shape);; $x.expand_as($x2);; $x.diagonal()
    $x.view_as($x);; $x.chunk(2, $dim)[-1];; $x.split(1, $dim)[0];; $x.unbind($dim)[-1]
    $x.narrow($dim, 0, 1);; $x.unfold(-1, 2, 1);; $x.as_strided((2,), (1,), 0)
    $x.as_strided(($x.numel() + min($x.ndim, 1),), (1,));; $x.to($x.dtype);; $x.mT.reshape($x.shape)
""")
DRAWS = table("""
    torch.rand_like($x);; $x * torch.randn_like($x);; $x + torch.rand($x.shape);; torch.randint(5, $x.shape)
    F.dropout($x, 0.5);; F.dropout($x, 0.5);; F.dropout($x, 1.0);; F.dropout($x, 0.0)
    torch.randperm(len($x));; torch.empty_like($x).normal_();; torch.empty($x.shape).t().uniform_()
    torch.bernoulli(torch.full_like($x, 0.5))
""")
FUNCTIONS = table("""
    $v = Reverse.apply($g);; $v = Same.apply($g);; $v = Round.apply($g);; $v = Product.apply($g, $x, $s)
    $v = Knob.apply($g);; $v = Knob.apply($g); knob.scale = s;; $v = Unsaved.apply($g, $x)
    $v = Noisy.apply($g);; $v, $v2 = Fork.apply($g);; $v = Fork.apply($g)[1];; $v, $v2 = Signed.apply($g)
    DoubleInPlace.apply($t);; $v = checkpoint(lambda x: F.dropout(x.sin(), 0.5) * x, $g, use_reentrant=False)
""")
# These fail on a call whose `i` is bad.
LOOKUPS = table("""
    $v = $x[i];; $v = $x.index_select(0, i);; $v = $x.index_add(0, i, $x);; $t.index_add_(0, i, $y)
    $t[i] = $y;; $t[i] += 1;; $x[i];; $v = $x.flatten().gather(0, i);; $v = F.one_hot(i, len(i) + 1)
    $v = i // (i < 1000);; $v = F.cross_entropy($x, i // len(i))
""")
WRITES = table("""
    $t.add_($s);; $t.add_(1);; $t.mul_(2);; $t += $y;; $t.mul_($y);; $t.sub_($y, alpha=2);; $t.copy_($y)
    $t.zero_();; $t.fill_($s);; $t.relu_();; $t.clamp_(-1, 1);; $t.sigmoid_();; $t.lerp_($y, 0.5);; $t[0] = $s
    $t[..., -1] += 1;; $t[1:].mul_(3);; $t.t().add_($y);; $t[0].fill_(0);; $t.view(-1)[::2] = 7
    $t.masked_fill_($y > 0, 2);; $t[$t > 0] = 0;; $t.detach().add_(1);; $t.data.mul_(2)
    torch.add($t, $y, out=$t);; torch._foreach_mul_([$t], 2);; $t.normal_();; $t.uniform_()
    $t.bernoulli_(0.5);; $t.t().normal_();; $t[..., ::2].uniform_();; $t.random_(5);; $t.exponential_()
    $v = $t.contiguous(); $v += 1;; $v = $t.reshape(-1); $v.add_(1);; $v = $t.add_(1)
    $t.mul_(2); $v = $t.chunk(2, $dim)[0];; $t.as_strided((2,), (1,), 0).add_(5);; net.count += 1
    $v = $g / ($t + 3); $t.add_(2);; $v = $g * ($t * 2); $t.zero_()
""")
_MIXED = table("""
    $x.mT // $x.mT.contiguous().exp();; $x.mT.contiguous() // $x.mT.exp();; $x.mT * $x2.mT.contiguous()
    $x.mT // 2;; torch.where($x.mT > 0, $x2.mT.contiguous(), $x.mT)
    torch.lerp($x.mT, $x2.mT.contiguous(), 0.5);; $x.mT.softmax(0);; torch.cat([$x.mT, $x2.mT])
    $x.mT.cumsum(0);; $x.mT.flip(0);; $x.mT.to($dtype);; $x.mT.masked_fill($x2.mT > 0, 1)
""")
LAYOUTS = [
    f"$v = {expression}; {use}"
    for expression in _MIXED
    for use in table("""
        $v2 = $v.contiguous(); $v2 += 1; $v3 = $v * 2;; $v2 = $v.reshape(-1); $v2.zero_(); $v3 = $v + 1
        facts.append({"stride": $v.stride()});; $v.normal_();; $v2 = F.dropout($v, 0.5)
    """)
]
RESHAPES = table("""
    $t.unsqueeze_(0);; $t.unsqueeze_(0); $t.add_(10);; $t.t_();; $t.t_(); $t[0] += 1;; $t.squeeze_()
    $t.transpose_(0, -1);; $t.unsqueeze_(-1); net.count += 1;; $t.data = $y * 2;; $t.data = $x.data
    $t.data = $t.data.t(); $t.data.add_(1);; $t.resize_($t.numel());; $t.detach_();; $t.requires_grad_()
""")
FACTS = [
    f'facts.append({{"{question.partition("(")[0].rpartition(".")[2]}": {question}}})'
    for question in table("""
        $x.stride();; $x.is_contiguous();; $x.is_contiguous();; $x.shape;; $x.dtype;; $x.requires_grad
        $x.is_leaf;; $x.storage_offset();; torch.is_grad_enabled();; torch.get_float32_matmul_precision()
        torch.get_num_threads()
    """)
] + table('facts.append({"tensor": $x});; facts.append({"identity": $x is $x2})')
AUTOGRAD = table("""
    $h.register_hook(noting("$h"));; $h.register_hook(lambda grad: grad if grad is None else -grad)
    $g.retain_grad(); kept.append($g);; weigh($g).backward(retain_graph=True);; $g.sum().backward()
    $v = torch.autograd.grad(weigh($g), $g2, retain_graph=True)[0]; $v = packed($v)
    $v = torch.autograd.grad($g.sum(), $g2, create_graph=True)[0]; $v = packed($v)
    facts.append({"item": $g.sum().item()}); $h2.register_hook(noting("$h2"))
    graphlift.graph_break(); $g.retain_grad(); kept.append($g);; $v = $weight.grad * 1;; $weight.grad = None
""")
BREAKS = table("""
    graphlift.graph_break();; graphlift.graph_break();; facts.append({"item": $x.sum().item()})
    $v = $x * $x2.sum().item();; $v = $x[$x > 0];; facts.append({"tolist": $x.flatten()[:2].tolist()})
""")
# Only the bias needs a gradient: on a CPU, the others may not.
FLEX_ATTENTION = table("""
    query, bias = net.w0.detach()[None, None], net.bias
    attended = flex_attention(query, query, query, score_mod=lambda score, b, h, q, kv: score + bias[kv])
""")
CONTEXTS = table("""
    torch.no_grad();; torch.no_grad();; torch.no_grad();; torch.enable_grad();; torch.set_grad_enabled(k > 2)
    torch.inference_mode();; torch.autocast("cpu", dtype=torch.bfloat16)
    torch.autocast("cpu", enabled=False)
""")
CONDITIONS = table("$x.sum() > 0;; s > 0.5;; $x.shape[0] > 2;; $x.is_contiguous();; $x.requires_grad")
# The last statements of a `try`, which need not succeed.
FAILURES = table("""
    $x[i];; $x.flatten()[i].sum();; $t.index_add_(0, i, $y);; net.count *= 0.5;; $x @ $x2;; $x.view(7, -1)
    torch.linalg.cholesky($weight);; $x.long().softmax(0);; $x.bool() - $x2.bool()
    $t.expand(2, *$t.shape).add_(1)
""")
HANDLERS = table('facts.append({"caught": type(error).__name__});; net.count += 10')
# What may be done to `big`, which is too large to copy before every call.
LARGE_WRITES = blocks("""
big.add_(1)

big.index_add_(0, i, torch.ones(len(i)))

with torch.no_grad():
    graphlift.graph_break()
    big.mul_(2)
$x[i]

big.add_(1)
try:
    net.count *= 0.5
except RuntimeError:
    net.count += 10

try:
    big.sub_(1)
    $x[i]
except IndexError:
    big.mul_(3)
""")
# Mistakes that people have met take several steps, which chance would seldom put together.
IDIOMS = blocks("""
with torch.autocast("cpu", enabled=False):
    $v = F.linear($x.float(), $weight)

with torch.no_grad():
    $weight[0].fill_(0)

with torch.no_grad():
    $v = $g[..., :1]
$v2 = $v * $g

$v = $g.tanh()
$v2 = Reverse.apply($v)

$v = $x * net.bias
$buffer.lerp_($x.detach().float().mean(0), 0.5)
""")


def assigned(expressions):
    return [f"$v = {expression}" for expression in expressions]


# Every program has the first three. It draws a few of the others, so that each can be dense in some programs.
FAMILIES = {
    "arithmetic": assigned(ARITHMETIC),
    "layers": assigned(LAYERS),
    "views": assigned(VIEWS),
    "writes": WRITES,
    "scalars": assigned(SCALARS),
    "draws": assigned(DRAWS) + table("torch.rand(2)"),
    "functions": FUNCTIONS,
    "lookups": LOOKUPS,
    "reshapes": RESHAPES,
    "layouts": LAYOUTS,
    "facts": FACTS,
    "autograd": AUTOGRAD,
    "breaks": BREAKS,
    "idioms": IDIOMS,
}

# For the caller, whose tensors are the inputs and the results.
BEFORE_THE_CALL = table("""
    earlier = ($x * sample(grad=True)).sum();; $h.register_hook(noting("input"))
    $g.grad = torch.ones_like($g)
""")
BETWEEN_CALLS = blocks("""
net.w0.data.mul_(2)

net.mean.add_(1)

net.w0.grad = torch.ones_like(net.w0)
torch.optim.SGD([net.w0], lr=0.5, fused=True).step()

net.w1.data = net.w1.data.t()

knob.scale = 3.0
""")
BEFORE_BACKWARD = table("""
    $t.add_(1);; $t.mul_(2);; $t.detach().add_(3);; $t.detach().zero_();; $t.data.mul_(-2);; $t[..., :1] = 5
    $buffer.add_(2);; knob.scale = -2.0;; knob.scale = 0.5;; $g.retain_grad();; $g.retain_grad()
    $h.register_hook(noting('$h'));; $h.register_hook(lambda grad: grad if grad is None else grad * 2)
""")
LOSSES = table("weigh($r);; weigh($r);; $r.sum();; weigh($r) + $r2.square().sum();; weigh($r) + weigh($r2)")
PASSES = blocks("""
$loss.backward($retain)

$loss.backward($retain)

$loss.backward($retain)

$loss.backward($retain)

$loss.backward(inputs=[$g], $retain)

see("gradient", asked=torch.autograd.grad($loss, [$r3, $g], allow_unused=True, $retain))

slope = torch.autograd.grad($loss, $g, create_graph=True)[0]
see("gradient", slope=slope)
slope.square().sum().backward($retain)
""")
