"""Read-ahead returns the same bytes as direct reads, in fewer calls."""

import random

from accelpick.index.block_reader import READ_AHEAD_SIZE, BlockReader

PAYLOAD = random.Random(0).randbytes(4 * READ_AHEAD_SIZE)


def read_range(offset_from_end, size):
    return PAYLOAD[-offset_from_end:][:size]


def test_blocks_in_any_order_equal_direct_reads():
    generator = random.Random(0)
    reader = BlockReader(read_range)
    for _ in range(500):
        offset = generator.randint(1, len(PAYLOAD))
        size = generator.choice([1, 1000, READ_AHEAD_SIZE + 1])
        assert reader.read_block(offset, size) == read_range(offset, size)


def test_consecutive_blocks_share_reads():
    calls = []

    def record_read(*arguments):
        calls.append(arguments)
        return read_range(*arguments)

    reader = BlockReader(record_read)
    blocks = [reader.read_block(offset, 1024) for offset in range(len(PAYLOAD), 0, -1024)]
    assert b"".join(blocks) == PAYLOAD
    assert len(calls) < 20
