"""The torch variants."""

import torch
from torch import nn

from . import torch_solvers as solvers
from .torch_models import BareLoop, Deblurring, Multiscale, ResNet, Transformer, TwoLayers, classifying
from .torch_solvers import anderson, from_torchdeq, last_steps, ours, picard, unrolled, with_hook
from .variant import Variant


def variant(
    name, kind, solve, cause=None, dtype=torch.float32, twin=solvers.exact, fault=None, options=None, **more
):
    """`fault` holds arguments of the model that its exact twin does not get."""

    def build(exact):
        model = kind(twin, **options or {}) if exact else kind(solve, **options or {}, **fault or {})
        return classifying(model, torch.float64 if exact else dtype)

    return Variant(name, "torch", build, cause, **more)


def bare_loop(name, cause=None, **options):
    def build(exact):
        return (
            classifying(BareLoop(), torch.float64)
            if exact
            else classifying(BareLoop(**options), torch.float32)
        )

    return Variant(name, "torch", build, cause)


def from_silva_networks(name, make, shape, cause=None, **settings):
    def build(exact):
        from silva_networks import SolverConfig

        model = make(
            SolverConfig(max_iter=300, tol=1e-12, alpha=settings.get("alpha", 1.0))
            if exact
            else SolverConfig(**settings)
        )
        dtype = torch.float64 if exact else torch.float32
        inputs = torch.randn(shape).to(dtype)

        def loss(model):
            outputs = model(inputs)
            return sum(
                (part - 0.5).pow(4).mean() for part in (outputs if isinstance(outputs, tuple) else [outputs])
            )

        return loss, model.to(dtype)

    return Variant(name, "torch", build, cause, "silva_networks")


def silva_sequence(config):
    from silva_networks import SILVASequenceDEQ

    return SILVASequenceDEQ(16, input_dim=4, output_dim=3, heads=2, config=config)


def silva_image(config):
    from silva_networks import SILVAImageLayer

    return SILVAImageLayer(2, 4, config)


def weight_normalised(layer):
    nn.utils.parametrizations.weight_norm(layer)


TIGHT = with_hook(anderson(1e-5), anderson(1e-5))
IFT = {"ift": True, "f_tol": 1e-4, "b_tol": 1e-8, "f_max_iter": 40, "b_max_iter": 40}
BROYDEN = IFT | {"f_solver": "broyden", "b_solver": "broyden"}

VARIANTS = [
    variant("resnet, Anderson and a hook", ResNet, with_hook(anderson(1e-3), anderson(1e-3))),
    variant(
        "resnet, weight norm, fixed budget",
        ResNet,
        with_hook(picard(budget=20), picard(budget=20)),
        options={"wrap": weight_normalised},
    ),
    variant("resnet, backward deleted", ResNet, last_steps(anderson(1e-4)), "approximation"),
    variant(
        "resnet, two adjoint steps", ResNet, with_hook(anderson(1e-4), anderson(budget=2)), "adjoint-solve"
    ),
    variant(
        "resnet, three forward steps", ResNet, with_hook(picard(budget=2), anderson(1e-5)), "forward-solve"
    ),
    variant(
        "resnet, hook scaled by 1.2", ResNet, with_hook(anderson(1e-4), anderson(1e-4), scale=1.2), "fault"
    ),
    variant("resnet, unrolled five times", ResNet, unrolled(5), twin=unrolled(5)),
    variant("resnet, our layer", ResNet, ours(tol=1e-4)),
    variant("multiscale, torchdeq Broyden", Multiscale, from_torchdeq(**BROYDEN), package="torchdeq"),
    variant(
        "multiscale, torchdeq phantom",
        Multiscale,
        from_torchdeq(grad=3, tau=0.6),
        "approximation",
        package="torchdeq",
    ),
    variant(
        "multiscale, no transpose",
        Multiscale,
        with_hook(picard(1e-5), picard(1e-5), transposed=False),
        "fault",
    ),
    variant(
        "transformer, torchdeq hook",
        Transformer,
        from_torchdeq(**IFT, hook_ift=True, f_solver="anderson"),
        package="torchdeq",
    ),
    variant(
        "transformer, torchdeq short adjoint",
        Transformer,
        from_torchdeq(**IFT | {"b_max_iter": 2}),
        "adjoint-solve",
        package="torchdeq",
    ),
    variant("transformer, keys detached", Transformer, TIGHT, "fault", fault={"detach_keys": True}),
    variant(
        "transformer, our Neumann series",
        Transformer,
        ours(backward_mode="neumann", neumann_terms=2),
        "approximation",
    ),
    variant("deblurring, damped iteration", Deblurring, with_hook(picard(3e-4, damping=0.7), picard(1e-4))),
    variant("deblurring, JFB", Deblurring, last_steps(anderson(1e-4)), "approximation"),
    variant("two layers", TwoLayers, with_hook(anderson(1e-3), anderson(1e-3))),
    variant(
        "two layers, the second with JFB",
        TwoLayers,
        TIGHT,
        "approximation",
        fault={"second": last_steps(picard(1e-5))},
    ),
    variant(
        "two layers, float64, loose", TwoLayers, with_hook(picard(1e-3), picard(1e-3)), dtype=torch.float64
    ),
    variant(
        "two layers, float64, hook off by 0.1%",
        TwoLayers,
        with_hook(picard(1e-12, 300), picard(1e-12, 300), scale=1.001),
        "fault",
        dtype=torch.float64,
        rtol=2e-5,
    ),
    bare_loop("bare loop, loose", tol=3e-3, adjoint_steps=40),
    bare_loop("bare loop, JFB", "approximation", tol=1e-4),
    from_silva_networks(
        "silva-networks sequence model",
        silva_sequence,
        (2, 5, 4),
        solver="anderson",
        tol=1e-4,
        backward_mode="implicit",
    ),
    from_silva_networks(
        "silva-networks image layer, JFB",
        silva_image,
        (2, 2, 6, 6),
        "approximation",
        tol=1e-4,
        alpha=0.5,
        backward_mode="jfb",
    ),
]
