package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/keys"
)

// The first byte of an encoded key.
const (
	logKeyType     = 0x01
	witnessKeyType = 0x04
	mldsaKeyType   = 0x06
)

func keyID(name string, keyType byte, key keys.Public) uint32 {
	sum := sha256.Sum256(append(append([]byte(name), '\n', keyType), key[:]...))
	return binary.BigEndian.Uint32(sum[:])
}

func encodeKey(name string, keyType byte, key keys.Public) string {
	return fmt.Sprintf("%s+%08x+%s", name, keyID(name, keyType, key), base64.StdEncoding.EncodeToString(append([]byte{keyType}, key[:]...)))
}

// keyBytes returns the public key of a verifier key, without its type.
func keyBytes(vkey string) []byte {
	parts := strings.SplitN(vkey, "+", 3)
	raw, _ := base64.StdEncoding.DecodeString(parts[len(parts)-1])
	return raw[min(1, len(raw)):]
}

// ValidName reports whether a key can have a name.
func ValidName(name string) bool {
	return name != "" && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == '+' || unicode.IsSpace(r) || !unicode.IsPrint(r) })
}

// LogKey is a key that signs the checkpoints of one origin.
type LogKey struct {
	Origin string
	// Public is zero for an ML-DSA-44 key, which another kind of log may have.
	Public keys.Public
	// mldsa is the verifier key of such a log.
	mldsa string
}

// ParseLogKey reads what [LogKey.String] gives.
func ParseLogKey(vkey string) (LogKey, error) {
	var key LogKey
	key.Origin, _, _ = strings.Cut(vkey, "+")
	if verifier, err := formats.NewMLDSAVerifier(vkey); err == nil {
		key.mldsa = fmt.Sprintf("%s+%08x+%s", key.Origin, verifier.KeyHash(), base64.StdEncoding.EncodeToString(append([]byte{mldsaKeyType}, keyBytes(vkey)...)))
	} else {
		copy(key.Public[:], keyBytes(vkey))
	}
	if !ValidName(key.Origin) || key.String() != vkey {
		return key, fault.Invalid("%.120q is not the Ed25519 or ML-DSA-44 key of a log: want ORIGIN+ID+BASE64", vkey).
			WithHint("print a repository's with: dsm anchor key")
	}
	return key, nil
}

// String returns the verifier key that witnesses and policy files take.
func (k LogKey) String() string { return cmp.Or(k.mldsa, encodeKey(k.Origin, logKeyType, k.Public)) }

// Fingerprint is 64 hex digits that tell the key from the origin's others.
func (k LogKey) Fingerprint() string {
	if k.mldsa != "" {
		return fmt.Sprintf("%x", sha256.Sum256(keyBytes(k.mldsa)))
	}
	return k.Public.String()
}

// check reports whether a signature line names the key, and then whether it holds.
func (k LogKey) check(c *Checkpoint, s note.Signature) (named, valid bool) {
	if s.Name != k.Origin {
		return false, false
	} else if k.mldsa == "" {
		named = s.Hash == keyID(k.Origin, logKeyType, k.Public)
		return named, named && k.Public.Verify([]byte(c.Text), signatureBytes(s))
	}
	verifier, err := formats.NewMLDSAVerifier(k.mldsa)
	named = err == nil && s.Hash == verifier.KeyHash()
	// Its signature leaves out any lines after the third, which would then be anyone's.
	return named, named && strings.Count(c.Text, "\n") == 3 && verifier.Verify([]byte(c.Text), signatureBytes(s))
}

// WitnessKey checks one witness's cosignatures, in Ed25519 or ML-DSA-44.
type WitnessKey struct {
	vkey     string
	verifier note.Verifier
}

// ParseWitnessKey reads a witness's verifier key.
func ParseWitnessKey(vkey string) (WitnessKey, error) {
	verifier, err := formats.NewVerifierForCosignatureV1(vkey)
	if err != nil || !ValidName(verifier.Name()) {
		return WitnessKey{}, fault.Invalid("%.120q is not the key of a witness: want NAME+ID+BASE64", vkey)
	}
	// The library does not look at the ID, which is there to catch a slip in copying.
	_, plain := ParseLogKey(vkey)
	if plain != nil && !strings.HasPrefix(vkey, fmt.Sprintf("%s+%08x+", verifier.Name(), verifier.KeyHash())) {
		return WitnessKey{}, fault.Invalid("the witness key %.120q was changed in copying: its ID does not match", vkey)
	}
	return WitnessKey{vkey, verifier}, nil
}

// WitnessKeyOf returns the verifier key for what [Cosign] signs.
func WitnessKeyOf(name string, key keys.Public) string { return encodeKey(name, witnessKeyType, key) }

// String returns the verifier key.
func (k WitnessKey) String() string { return k.vkey }

// Name returns the name in the key.
func (k WitnessKey) Name() string { return k.verifier.Name() }

// Cosignature is a witness's word that, at a time, a checkpoint extended every
// other that it had seen of the origin.
type Cosignature struct {
	Witness   WitnessKey
	Time      time.Time
	Signature note.Signature
}

// Cosign returns a witness's signature line for a checkpoint.
func (c *Checkpoint) Cosign(name string, key *keys.Private, now time.Time) note.Signature {
	signature := key.Sign(fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", now.Unix(), c.Text))
	stamped := append(binary.BigEndian.AppendUint64(nil, uint64(now.Unix())), signature...)
	return newSignature(name, keyID(name, witnessKeyType, key.Public()), stamped)
}

// CosignedBy returns a witness's cosignature, or nil if the checkpoint has none.
// One that is there but is not valid is an error.
func (c *Checkpoint) CosignedBy(witness WitnessKey) (found *Cosignature, err error) {
	const lastSecond = 253402300799 // of the year 9999, past which JSON has no time
	for _, s := range c.Signatures {
		if s.Name != witness.Name() || s.Hash != witness.verifier.KeyHash() {
			continue
		}
		at, err := formats.CoSigV1Timestamp(s)
		if err != nil || at.Unix() < 0 || at.Unix() > lastSecond || !witness.verifier.Verify([]byte(c.Text), signatureBytes(s)) {
			return nil, fault.Damaged("the cosignature of %s is not valid for this checkpoint", s.Name)
		}
		found = &Cosignature{witness, at.UTC(), s}
	}
	return found, nil
}
