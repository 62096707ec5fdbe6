"""video_model.py FROM TO: runs a PyTorch model on the RGB frames of one channel, and draws its results on another.

It is the middle one of three processes. docs/gstreamer.md has the pipelines that decode before it and save after it.
"""

import re
import sys

import torch

import sennet

NEW_CAPS = "its caps have changed, and it goes on as a new producer of the same name"


def build() -> torch.nn.Module:
    """Gives a model that finds edges. Put a detector or a segmentation model in its place."""
    sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    model = torch.nn.Conv2d(3, 2, 3, padding=1, padding_mode="replicate", bias=False)
    model.weight.data = torch.stack([sobel, sobel.T])[:, None].repeat(1, 3, 1, 1) / 3
    return model.requires_grad_(False)


def draw(model: torch.nn.Module, image: torch.Tensor) -> torch.Tensor:
    """Takes and gives height x width x 3 bytes."""
    strength = model.to(image.device)(image.permute(2, 0, 1)[None] / 255)[0].norm(dim=0)
    drawn = image.clone()  # The frame is read-only, since other consumers may be reading it.
    drawn[..., 1].masked_fill_(strength > 0.5, 255)
    drawn[..., ::2].masked_fill_(strength[..., None] > 0.5, 0)
    return drawn


def relay(model: torch.nn.Module, source: str, target: str) -> None:
    """Passes on the frames of one producer, and then the reason for its end."""
    with sennet.Consumer(source) as frames:
        caps = frames.description.data.decode(errors="replace")
        if caps.startswith("video/x-raw") and not re.search(r"format=(\(string\))?RGB\b", caps):
            sys.exit(f"{source} has {caps}; put `videoconvert ! video/x-raw,format=RGB` before its sennetsink")
        frame = frames.receive()
        # The same description gives sennetsrc the same caps, and the same user bytes give it the same timestamps.
        with sennet.Producer(target, frame.shape, device=frame.device, description=frames.description) as results:
            results.await_consumers()
            try:
                while frame is not None:
                    with frame:
                        results.send(draw(model, frame.torch()), user=frame.user)
                    frame = next(iter(frames), None)
            except sennet.PeerGone as end:
                results.fail(NEW_CAPS if str(end).endswith(NEW_CAPS) else str(end))
                raise


def main(source: str, target: str) -> None:
    model = build()
    while True:
        try:
            return relay(model, source, target)
        except sennet.PeerGone as end:
            if not str(end).endswith(NEW_CAPS):
                raise


if __name__ == "__main__":
    main(*sys.argv[1:])
