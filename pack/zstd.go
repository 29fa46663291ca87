package pack

import (
	"errors"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	window = 1 << 20
	// slack past the output lets the decoder use its fast copies.
	slack = 64
)

// An encoder costs megabytes, so they are built on demand and shared.
var encoders = sync.Pool{New: func() any {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(window), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true)))
}}

var decoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), 16)),
		zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxPlain)))
})

// must is for constructors that fail only on the constant options above.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func appendCompressed(dst, plain []byte) []byte {
	encoder := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(encoder)
	return encoder.EncodeAll(plain, dst)
}

// appendRaw writes a frame of raw blocks (RFC 8878, section 3.1.1), which the
// library has no call for, and which needs no encoder to be built.
func appendRaw(dst, plain []byte) []byte {
	const (
		singleSegmentWithSize = "\x28\xb5\x2f\xfd\xa0"
		maxBlock              = 128 << 10
	)
	dst = le.AppendUint32(append(dst, singleSegmentWithSize...), uint32(len(plain)))
	for last := 0; last == 0; {
		n := min(len(plain), maxBlock)
		if n == len(plain) {
			last = 1
		}
		header := n<<3 | last
		dst = append(append(dst, byte(header), byte(header>>8), byte(header>>16)), plain[:n]...)
		plain = plain[n:]
	}
	return dst
}

func decompress(buffer, frame []byte, size int) ([]byte, error) {
	if cap(buffer) < size+slack {
		buffer = make([]byte, 0, size+slack)
	}
	plain, err := decoder().DecodeAll(frame, buffer[:0:size+slack])
	if err == nil && len(plain) != size {
		err = errors.New("wrong size")
	}
	if err != nil {
		return nil, err
	}
	return buffer[:size], nil
}
