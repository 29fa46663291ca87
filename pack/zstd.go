package pack

import (
	"bytes"
	"errors"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/room"
)

const (
	fastWindow, thoroughWindow = 1 << 20, 16 << 20
	// slack past the output lets the decoder use its fast copies.
	slack = 64
)

// compressor shares encoders, which cost megabytes, and builds them on demand.
type compressor struct {
	level    zstd.EncoderLevel
	window   int
	encoders sync.Pool
}

var (
	fast     = compressor{level: zstd.SpeedFastest, window: fastWindow}
	thorough = compressor{level: zstd.SpeedBetterCompression, window: thoroughWindow}
)

var decoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), 16)),
		zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxPlain)))
})

// must is for calls that fail only on the constant options here, or on a failed write to memory.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *compressor) appendFrame(dst []byte, size int, pieces [][]byte) []byte {
	encoder, _ := c.encoders.Get().(*zstd.Encoder)
	if encoder == nil {
		// With the window given first, the level does not halve the library's own blocks.
		encoder = must(zstd.NewWriter(nil, zstd.WithWindowSize(c.window), zstd.WithEncoderLevel(c.level),
			zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true)))
	}
	defer c.encoders.Put(encoder)
	if len(pieces) == 1 {
		return encoder.EncodeAll(pieces[0], dst)
	}
	frame := bytes.NewBuffer(dst)
	encoder.ResetContentSize(frame, int64(size))
	defer encoder.Reset(nil) // or it would keep the frame alive
	for _, piece := range pieces {
		must(encoder.Write(piece))
	}
	return must(frame, encoder.Close()).Bytes()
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
		buffer = room.Make(size + slack)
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
