package keys_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha512"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/oasisprotocol/curve25519-voi/curve"
	"github.com/oasisprotocol/curve25519-voi/curve/scalar"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/keys"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testKey(n byte) *keys.Private { return keys.FromSeed([32]byte{n}) }

// accepted checks a signature on every path, and fails if the paths disagree.
func accepted(t *testing.T, key keys.Public, message, signature []byte) bool {
	t.Helper()
	single := key.Verify(message, signature)
	var batch keys.Batch
	batch.Add(key, message, signature)
	alone := batch.Verify()
	honest := testKey(9)
	batch.Add(honest.Public(), nil, honest.Sign(nil))
	batch.Add(key, message, signature)
	batch.Add(honest.Public(), nil, honest.Sign(nil))
	if among := batch.Verify(); !slices.Equal(alone, []bool{single}) || !slices.Equal(among, []bool{true, single, true}) {
		t.Fatalf("single %v, batch of one %v, batch of three %v", single, alone, among)
	}
	return single
}

func TestSignaturesMatchTheStandardLibrary(t *testing.T) {
	for n := range byte(16) {
		seed, message := [32]byte{n}, bytes.Repeat([]byte{n}, int(n)*20)
		key, reference := keys.FromSeed(seed), ed25519.NewKeyFromSeed(seed[:])
		if signature := key.Sign(message); !bytes.Equal(signature, ed25519.Sign(reference, message)) ||
			!accepted(t, key.Public(), message, signature) {
			t.Errorf("seed %d: signature %x", n, signature)
		}
	}
}

// addOrder adds the group's order to S, which leaves the equation true.
func addOrder(signature []byte) []byte {
	order, _ := new(big.Int).SetString("7237005577332262213973186563042994240857116359379907606001950938285454250989", 10)
	s := slices.Clone(signature[32:])
	slices.Reverse(s)
	order.Add(order, new(big.Int).SetBytes(s)).FillBytes(s)
	slices.Reverse(s)
	return slices.Concat(signature[:32], s)
}

func TestRefusedSignatures(t *testing.T) {
	key, message := testKey(1), []byte("message")
	signature := key.Sign(message)
	// R the neutral point and S zero satisfy the equation for any small-order key.
	trivial := append([]byte{1}, make([]byte, 63)...)
	for name, c := range map[string]struct {
		key       keys.Public
		signature []byte
	}{
		"another key":     {testKey(2).Public(), signature},
		"another message": {key.Public(), key.Sign(nil)},
		"none":            {key.Public(), nil},
		"short":           {key.Public(), signature[:63]},
		"long":            {key.Public(), append(slices.Clone(signature), 0)},
		"non-canonical S": {key.Public(), addOrder(signature)},
		"key not a point": {keys.Public{2}, signature},
	} {
		if accepted(t, c.key, message, c.signature) {
			t.Errorf("%s: accepted", name)
		}
	}
	for _, point := range curve.EIGHT_TORSION {
		if small := keys.Public(must(point.MarshalBinary())); accepted(t, small, message, trivial) {
			t.Errorf("small-order key %s: accepted", small)
		}
	}
}

// A key with a small-order part is where verifiers commonly differ between
// their single and batch checks. The cofactored equation accepts it in both.
func TestMixedOrderKeyHasOneAnswer(t *testing.T) {
	secret, nonce := scalar.NewFromUint64(12345), scalar.NewFromUint64(67890)
	var a, r curve.EdwardsPoint
	a.Add(a.MulBasepoint(curve.ED25519_BASEPOINT_TABLE, secret), curve.EIGHT_TORSION[1])
	r.MulBasepoint(curve.ED25519_BASEPOINT_TABLE, nonce)
	public, commitment := must(a.MarshalBinary()), must(r.MarshalBinary())
	for n := range byte(16) {
		digest := sha512.Sum512(slices.Concat(commitment, public, []byte{n}))
		s := must(scalar.NewFromBytesModOrderWide(digest[:]))
		s.Add(s.Mul(s, secret), nonce)
		if !accepted(t, keys.Public(public), []byte{n}, slices.Concat(commitment, must(s.MarshalBinary()))) {
			t.Errorf("message %d: refused", n)
		}
	}
}

func TestReusedBatchNamesEachBadSignature(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var batch keys.Batch
	for _, size := range []int{0, 1, 2, 200, 0, 33} {
		var want []bool
		for i := range size {
			key, message := testKey(byte(random.IntN(3))), []byte{byte(i)}
			signature := key.Sign(message)
			if want = append(want, random.IntN(8) > 0); !want[i] {
				signature[random.IntN(len(signature))] ^= 1 << random.IntN(8)
			}
			batch.Add(key.Public(), message, signature)
		}
		if got := batch.Verify(); !slices.Equal(got, want) {
			t.Errorf("batch of %d:\ngot  %v\nwant %v", size, got, want)
		}
	}
}

func TestPEMIsPKCS8(t *testing.T) {
	seed := [32]byte{1}
	key, der := keys.FromSeed(seed), must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(seed[:])))
	text := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	if string(key.PEM()) != text {
		t.Errorf("got\n%swant\n%s", key.PEM(), text)
	}
	for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), "\n" + strings.TrimSpace(text)} {
		if got, err := keys.ParsePEM([]byte(saved)); err != nil || got.Public() != key.Public() {
			t.Errorf("%q: %v", saved, err)
		}
	}
	x25519 := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: bytes.Replace(der, []byte{101, 112}, []byte{101, 110}, 1)})
	for _, bad := range []string{"", text[:60], strings.ReplaceAll(text, "PRIVATE", "ENCRYPTED PRIVATE"), string(x25519)} {
		if _, err := keys.ParsePEM([]byte(bad)); !errors.Is(err, fault.ErrInvalid) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestPrintingHidesTheSecret(t *testing.T) {
	key := keys.FromSeed([32]byte(bytes.Repeat([]byte{0xab}, 32)))
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%d"} {
		for _, printed := range []any{key, *key} {
			if text := fmt.Sprintf(verb, printed); text != "private key of "+key.Public().String() {
				t.Errorf("%s of %T prints %s", verb, printed, text)
			}
		}
	}
}

func FuzzVerify(f *testing.F) {
	public := testKey(1).Public()
	f.Add(public[:], []byte("m"), testKey(1).Sign([]byte("m")))
	f.Fuzz(func(t *testing.T, key, message, signature []byte) {
		var public keys.Public
		copy(public[:], key)
		accepted(t, public, message, signature)
	})
}

func FuzzParsePEM(f *testing.F) {
	f.Add(testKey(1).PEM())
	f.Fuzz(func(t *testing.T, text []byte) {
		if key, err := keys.ParsePEM(text); err == nil && must(keys.ParsePEM(key.PEM())).Public() != key.Public() {
			t.Fatal("the key changed on being saved")
		}
	})
}

func FuzzParsePublic(f *testing.F) {
	for _, seed := range []string{testKey(1).Public().String(), strings.Repeat("AB", 32), strings.Repeat("ab", 33), "", "zz"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		raw, hexErr := hex.DecodeString(text)
		key, err := keys.ParsePublic(text)
		if (err == nil) != (hexErr == nil && len(raw) == 32) || err == nil && key.String() != strings.ToLower(text) {
			t.Fatalf("%q: got %s, %v", text, key, err)
		}
	})
}
