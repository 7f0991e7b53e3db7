"""Upstream's GGUF reader, without the seconds that it spends on a vocabulary."""

import struct

import gguf
from gguf import GGUFValueType


class QuickReader(gguf.GGUFReader):
    """Long arrays read as empty."""

    def _get_field_parts(self, offset, raw_type):
        kind, count = struct.unpack_from("<IQ", self.data, offset) if raw_type == GGUFValueType.ARRAY else (0, 0)
        if count < 100:
            return super()._get_field_parts(offset, raw_type)
        end, data = offset + 12, memoryview(self.data)
        if kind == GGUFValueType.STRING:
            for _ in range(count):
                end += 8 + struct.unpack_from("<Q", data, end)[0]
        else:
            end += count * self.gguf_scalar_to_np[kind]().nbytes
        return end - offset, [], [], [GGUFValueType.ARRAY, GGUFValueType(kind)]
