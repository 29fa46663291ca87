package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
)

const (
	tailSize = 4 << 10
	// maxUnsized bounds a file from a server that neither seeks nor gives a length.
	maxUnsized = 256 << 20
	// maxWhole bounds one from a server that does not seek.
	maxWhole = 16 << 30
)

var errForbidden = errors.New("the server answers 403 Forbidden")

// webFile is a file as it was when it was opened. Since then it may have grown.
type webFile struct {
	farFile
	w             *webSource
	name, version string
	// tail is the file's last bytes. They hold a checksum or a hash, so a file that
	// still has them in the same place has not been replaced.
	tail []byte
}

// request asks for a span of a file, or with none for all of it.
func (w *webSource) request(name, span string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(w.ctx, http.MethodGet, w.url+"/"+name, nil)
	if err != nil {
		return nil, err
	}
	if span != "" {
		request.Header.Set("Range", "bytes="+span)
	}
	request.Header.Set("Accept-Encoding", "identity")
	request.Header.Set("Cache-Control", "no-cache")
	response, err := w.clients.web().Do(request)
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return nil, cutOff(w.ctx, w.url+"/"+name, cause.Err)
	} else if err != nil {
		return nil, err
	}
	switch status := response.StatusCode; {
	case status == http.StatusNotFound || status == http.StatusGone:
		err = readfs.NotExist(name)
	case status == http.StatusOK || span != "" && (status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable):
		return response, nil
	case status == http.StatusForbidden: // to take it for missing would call a denied pack lost
		err = fault.Wrap(fmt.Errorf("reading %s/%s: %w", w.url, name, errForbidden)).
			WithHint("the server must be able to read each file, and give 404 for one that is missing, which S3 does only with s3:ListBucket")
	default:
		err = fmt.Errorf("reading %s/%s: the server answers %d %s", w.url, name, status, http.StatusText(status))
	}
	discard(response)
	return nil, err
}

// discard ends a response so that its connection can be used again.
func discard(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, tailSize)
	disk.Close(response.Body)
}

func versionOf(response *http.Response, size int64) string {
	return fmt.Sprint(response.Header.Get("ETag"), " ", response.Header.Get("Last-Modified"), " ", size)
}

// contentRange returns where a partial response starts, and the size of the whole file.
func contentRange(response *http.Response) (first, size int64, ok bool) {
	var last int64
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &size)
	return first, size, err == nil && response.StatusCode == http.StatusPartialContent && 0 <= first && first <= last && last < size
}

// requestTail asks for a file's last bytes, which may bring all of it.
func (w *webSource) requestTail(name string) (*http.Response, error) {
	span := fmt.Sprint(-tailSize)
	if w.refusesShort.Load() {
		span = fmt.Sprint("0-", tailSize-1)
	}
	response, err := w.request(name, span)
	if err != nil {
		return nil, err
	}
	first, size, partial := contentRange(response)
	// RFC 9110 allows a refusal only for an empty file, for which Go's server gives a range that
	// cannot be. Express and Werkzeug refuse for any short one, and Express logs an error each time.
	switch empty := strings.HasSuffix(response.Header.Get("Content-Range"), "/0"); {
	case empty || response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		w.refusesShort.CompareAndSwap(false, !empty)
		discard(response)
		return w.request(name, "")
	case partial && first == 0 && size > tailSize:
		discard(response)
		return w.request(name, fmt.Sprint(-tailSize))
	}
	return response, nil
}

func (w *webSource) openFile(name string) (*webFile, error) {
	response, err := w.requestTail(name)
	if err != nil {
		return nil, err
	}
	f := &webFile{w: w, name: name}
	if response.StatusCode == http.StatusOK {
		return f, f.spool(response)
	}
	defer response.Body.Close()
	first, size, ok := contentRange(response)
	if !ok || first != max(0, size-tailSize) {
		return nil, fmt.Errorf("reading %s/%s: the server sent a range that was not asked for", w.url, name)
	}
	f.size, f.version, f.tail, f.fetch = size, versionOf(response, size), make([]byte, size-first), f.fetchRange
	f.window, f.start, f.scanning = f.tail, first, &w.scanning
	return f, f.fill(f.tail, response.Body)
}

func (f *webFile) fill(p []byte, body io.Reader) error {
	n, err := io.ReadFull(body, p)
	if f.w.moved.Add(int64(n)); err != nil {
		return cutOff(f.w.ctx, f.w.url+"/"+f.name, err)
	}
	return nil
}

func (f *webFile) fetchRange(p []byte, offset int64) (int, error) {
	version, err := f.getRange(p, offset)
	if err != nil || version == f.version {
		return len(p), err
	}
	tail := make([]byte, len(f.tail))
	if _, err := f.getRange(tail, f.size-int64(len(tail))); err != nil {
		return 0, err
	} else if !bytes.Equal(tail, f.tail) {
		return 0, errMoved
	}
	return len(p), nil
}

func (f *webFile) getRange(p []byte, offset int64) (version string, err error) {
	response, err := f.w.request(f.name, fmt.Sprintf("%d-%d", offset, offset+int64(len(p))-1))
	if disk.Missing(err) {
		return "", errMoved
	} else if err != nil {
		return "", err
	}
	defer response.Body.Close()
	first, size, ok := contentRange(response)
	if !ok || first != offset || size < f.size {
		return "", errMoved
	}
	return versionOf(response, size), f.fill(p, response.Body)
}

// spool serves reads from a server that sends the whole file. It downloads only
// as far as they reach, into a temporary file.
func (f *webFile) spool(response *http.Response) error {
	temp, err := os.CreateTemp("", "dsm-")
	if err != nil {
		disk.Close(response.Body)
		return err
	}
	unlinked := os.Remove(temp.Name()) == nil // Windows removes only closed files
	f.close = func() error {
		err := errors.Join(response.Body.Close(), temp.Close())
		if !unlinked {
			err = errors.Join(err, os.Remove(temp.Name()))
		}
		return err
	}
	var held int64
	download := func(to int64) error {
		n, err := io.CopyN(temp, response.Body, max(0, to-held))
		held += n
		f.w.moved.Add(n)
		return err
	}
	f.fetch = func(p []byte, offset int64) (int, error) {
		if err := download(offset + int64(len(p))); err != nil {
			return 0, cutOff(f.w.ctx, f.w.url+"/"+f.name, err)
		}
		return temp.ReadAt(p, offset)
	}
	if f.size = response.ContentLength; f.size > maxWhole {
		err = fmt.Errorf("it is past the limit of %d GiB for a server that ignores Range", maxWhole>>30)
	} else if f.size < 0 {
		if err = download(maxUnsized + 1); err == nil {
			err = fmt.Errorf("it is past the limit of %d MiB for a server that gives no length", maxUnsized>>20)
		} else if errors.Is(err, io.EOF) {
			f.size, err = held, nil
		}
	}
	if f.version = versionOf(response, f.size); err != nil {
		return errors.Join(cutOff(f.w.ctx, f.w.url+"/"+f.name, err), f.Close())
	}
	return nil
}
