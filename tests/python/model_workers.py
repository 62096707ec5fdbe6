"""Three real architectures, and the worker processes that test_models.py runs them in."""

import os
import traceback

IMPORTS = ["timm", "transformers.models.gpt2.modeling_gpt2", "transformers.models.mixtral.modeling_mixtral"]
MODELS = ["distilgpt2", "resnet18", "experts"]
OPTIONS = {"distilgpt2": {}, "experts": {"experts_implementation": "batched_mm"}}  # The others cannot be captured.


def import_all():
    for name in IMPORTS:
        __import__(name)


def device():
    import sennet

    return "cuda" if sennet.driver() == "cuda" else "cpu"


def save_seeded(name, folder):
    """Writes a checkpoint with random weights, and gives its path."""
    import safetensors.torch
    import timm
    import torch
    import transformers

    torch.manual_seed(1)
    path = f"{folder}/{name}"
    with torch.device(device()):
        if name == "resnet18":
            model = timm.create_model("resnet18", zero_init_last=False)
            model(torch.randn(2, 3, 64, 64))  # This gives it running statistics.
            safetensors.torch.save_file(model.state_dict(), path := f"{path}.safetensors")
            return path
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
        experts = transformers.MixtralConfig(vocab_size=1000, num_hidden_layers=1, num_local_experts=4, **sizes)
        config = experts if name == "experts" else transformers.GPT2Config(n_layer=6)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(path)
    return path


def load(name, path):
    """An ordinary load, on the CPU."""
    import timm
    import transformers

    if name == "resnet18":
        return timm.create_model("resnet18", checkpoint_path=path).eval()
    return transformers.AutoModelForCausalLM.from_pretrained(path, **OPTIONS[name])


def build_on_meta(name, path):
    import timm
    import torch
    import transformers

    with torch.device("meta"):
        if name == "resnet18":
            return timm.create_model("resnet18")
        config = transformers.AutoConfig.from_pretrained(path)
        return transformers.AutoModelForCausalLM.from_config(config, **OPTIONS[name])


def retrained(model):
    """Changes every parameter and buffer, so that a mixture of two versions has the logits of neither."""
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.is_floating_point():
            tensor.detach().mul_(1.02).add_(0.001)
    return model


def caller(name, model):
    """Gives a function that computes the logits of a fixed input, with no work on the host that a graph would miss."""
    import torch

    random = torch.Generator().manual_seed(2)
    if name == "resnet18":
        inputs = {"x": torch.randn(2, 3, 64, 64, generator=random)}
    else:
        inputs = {
            "input_ids": torch.randint(1000, (1, 8), generator=random),
            "position_ids": torch.arange(8)[None],
            "attention_mask": torch.full((1, 1, 8, 8), -1e9).triu(1),
        }
    inputs = {key: tensor.to(device()) for key, tensor in inputs.items()}

    @torch.no_grad()
    def call():
        return model(**inputs) if name == "resnet18" else model(**inputs, use_cache=False).logits

    return call


def captured(call):
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        logits = call()

    def replay(_inputs=call):
        graph.replay()
        return logits.clone()

    return replay


def bits(logits):
    import hashlib

    assert logits.isfinite().all() and logits.std() > 0
    return hashlib.sha256(logits.cpu().numpy().tobytes()).hexdigest()


class Worker:
    """Its methods are the commands. It keeps each key's model and attachment, and a way to call that model."""

    def __init__(self, connection):
        import torch

        import sennet

        self.connection, self.store = connection, sennet.Store(timeout=200)
        self.models, self.attachments, self.calls = {}, {}, {}
        self.stream = torch.cuda.Stream() if device() == "cuda" else None

    def attach(self, key, name, path, pauses=False):
        """Tells whether this process was the loader. With `pauses`, it first answers that it is, and awaits a word."""
        loads = []

        def make():
            if pauses:
                self.connection.send((True, "loading"))
                self.connection.recv()
            loads.append(name)
            return load(name, path)

        model = self.models[key] = build_on_meta(name, path)
        self.attachments[key] = self.store.attach(key, model, make=make, timeout=200)
        self.calls[key] = caller(name, model)
        return bool(loads)

    def capture(self, key):
        self.calls[key] = captured(self.calls[key])

    def compile(self, key, name, path):
        """Gives the logits of an ordinary load of both versions, which is compiled in the same way."""
        import torch

        options = {"fullgraph": True, "backend": "inductor" if device() == "cuda" else "aot_eager"}
        ordinary = load(name, path).to(device())
        call = caller(name, torch.compile(ordinary, **options))
        expected = [bits(call())]
        retrained(ordinary)
        expected.append(bits(call()))
        self.calls[key] = caller(name, torch.compile(self.models[key], **options))
        self.calls[key]()
        torch._dynamo.config.error_on_recompile = True
        return expected

    def logits(self, key):
        return bits(self.calls[key]())

    def update(self, key):
        """Gives the logits from before and after. On a GPU, the first call is still queued when the update begins."""
        import torch

        if self.stream is None:
            before = self.calls[key]()
        else:
            with torch.cuda.stream(self.stream):
                torch.cuda._sleep(5_000_000)  # cycles, or about 3 ms
                before = self.calls[key]()
        self.attachments[key].update(60)
        return bits(before), self.logits(key)

    def resources(self):
        import torch

        return len(os.listdir("/proc/self/fd")), torch.cuda.memory_allocated() if device() == "cuda" else 0


def work(connection):
    import_all()
    worker = Worker(connection)
    while True:
        command, *arguments = connection.recv()
        try:
            connection.send((True, getattr(worker, command)(*arguments)))
        except Exception:
            connection.send((False, traceback.format_exc()))
