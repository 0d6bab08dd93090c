"""GDCM writes "12-bit" lossy JPEG with a precision of 16. That is outside the standard, and only GDCM decodes it.

GDCM aborts its process on some damaged files, so this file is run as a program of its own.
"""

import subprocess
import sys


def decode(frame: bytes, rows: int, columns: int) -> bytes:
    """Decode a grey image to its 16-bit values, in a subprocess."""
    command = [sys.executable, "-P", __file__, str(rows), str(columns)]
    return subprocess.run(command, input=frame, capture_output=True, check=True, timeout=60).stdout


def _main(rows: int, columns: int) -> None:
    import gdcm

    fragment = gdcm.Fragment()
    fragment.SetByteStringValue(sys.stdin.buffer.read())
    fragments = gdcm.SequenceOfFragments.New()
    fragments.AddFragment(fragment)
    element = gdcm.DataElement(gdcm.Tag(0x7FE0, 0x0010))
    element.SetValue(fragments.__ref__())
    image = gdcm.Image()
    image.SetDataElement(element)
    image.SetNumberOfDimensions(2)
    image.SetDimensions((columns, rows, 1))
    image.SetPixelFormat(gdcm.PixelFormat(1, 16, 16, 15, 0))
    image.SetPhotometricInterpretation(gdcm.PhotometricInterpretation(gdcm.PhotometricInterpretation.MONOCHROME2))
    image.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGExtendedProcess2_4))
    sys.stdout.buffer.write(image.GetBuffer().encode(errors="surrogateescape"))


if __name__ == "__main__":
    _main(rows=int(sys.argv[1]), columns=int(sys.argv[2]))
