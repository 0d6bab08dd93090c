"""Mixed precision, on the devices where it is faster."""

import torch


def _cpu_gains_from_bfloat16() -> bool:
    """Without AMX, Intel's bfloat16 instructions are slower than its float32 ones. AMD's are not."""
    has = torch.cpu.get_capabilities()
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and has["cpu_name"].startswith("AMD")))


def mixed_precision(device: torch.device, precision: str) -> torch.autocast:
    """Weights stay in float32, and bfloat16 has its range, so the loss needs no scaling."""
    native = {
        "cuda": lambda: torch.cuda.is_bf16_supported(including_emulation=False),
        "cpu": _cpu_gains_from_bfloat16,
    }.get(device.type)
    wanted = precision == "bfloat16" or (precision == "auto" and native is not None and native())
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted)
