"""Upper bounds on inputs and responses. Each is far above real use: see docs/faults.md."""

MB = 1 << 20

# For a requirements file, a lock, a settings file, a machine file or pasted tool output.
MAX_INPUT_FILE_SIZE = 32 * MB
MAX_INCLUDE_DEPTH = 32
MAX_PAGE_SIZE = 128 * MB  # After decompression.
MAX_METADATA_SIZE = 32 * MB
MAX_UNPACKED_SDIST_SIZE = 16_384 * MB
# What one command scans while it resolves. `install` scans any other wheel after its download.
MAX_SCANNED_WHEEL_SIZE = 1024 * MB
MAX_SCANNED_TOTAL_SIZE = 2048 * MB
MAX_SCANNED_RELEASES = 16  # Of one project.
# A larger wheel is scanned even if its description mentions no GPU.
MAX_ORDINARY_WHEEL_SIZE = 20 * MB
# The installed files with GPU code and no bundled scan that `doctor` reads.
MAX_DIAGNOSED_GPU_CODE_SIZE = 1024 * MB
MAX_REDIRECTS = 10
MAX_RETRY_AFTER_SECONDS = 60
MAX_RESOLUTION_ROUNDS = 50_000
