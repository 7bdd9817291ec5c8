"""Random V4 models, made and run by Hugging Face transformers."""

import math

import numpy as np
import torch
from transformers import DeepseekV4Config, DeepseekV4ForCausalLM

# Two correct float32 programs differ by about 1e-6 in a score, so may disagree on a closer call.
SAFE_MARGIN = 5e-5


def random_values(name, shape, config, rng):
    """transformers starts many tensors at 0 or 1, which would hide a mistake in their use."""
    if name.endswith("tid2eid"):
        return rng.random((shape[0], config.n_routed_experts)).argsort(axis=1)[:, : shape[1]]
    if name.endswith(("norm.weight", "scale")):
        return rng.uniform(0.5, 1.5, shape)
    if name.endswith("e_score_correction_bias"):
        return rng.normal(0, 0.2, shape)
    if len(shape) == 1 or name.endswith(("position_bias", "embed_tokens.weight")):
        return rng.normal(0, 1, shape)
    return rng.normal(0, shape[-1] ** -0.5, shape)


def make_model(settings, dtype, rng):
    """A float32 model whose values `dtype` holds exactly."""
    # The default implementation of experts needs widths that are multiples of 4.
    config = DeepseekV4Config(**settings, experts_implementation="eager")
    model = DeepseekV4ForCausalLM(config).eval()
    for name, tensor in sorted(model.state_dict().items()):
        values = torch.from_numpy(random_values(name, tuple(tensor.shape), config, rng))
        tensor.copy_(values.to(dtype) if tensor.is_floating_point() else values)
    return model


class ClosestCall(torch.overrides.TorchFunctionMode):
    """Notes the smallest lead by which an expert or an entry is chosen."""

    margin = math.inf

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk):
            scores, chosen = args[0], result.indices.shape[-1]
            if chosen < scores.shape[-1]:
                ranked = scores.sort(descending=True).values
                leads = ranked[..., chosen - 1] - ranked[..., chosen]
                # NaN comes of two entries that are not there yet.
                self.margin = min(self.margin, leads.nan_to_num(math.inf).min().item())
        return result


def prompt_and_logits(model, length, rng):
    """The first random prompt on which transformers makes no close call."""
    for _ in range(50):
        prompt = rng.integers(model.config.vocab_size, size=length)
        with torch.no_grad(), ClosestCall() as closest:
            logits = model(torch.from_numpy(prompt)[None], use_cache=False).logits[0]
        assert math.isfinite(closest.margin), "transformers no longer chooses with topk"
        if closest.margin >= SAFE_MARGIN:
            return prompt, logits.numpy()
    raise AssertionError("this shape has ties or close calls on every prompt")


def save_random_model(folder, settings, seed, length, dtype="float32", **saving):
    """Returns a prompt and its logits."""
    rng = np.random.default_rng(seed)
    dtype = getattr(torch, dtype)
    model = make_model(settings, dtype, rng)
    prompt, logits = prompt_and_logits(model, length, rng)
    model.to(dtype).save_pretrained(folder, **saving)
    return prompt, logits
