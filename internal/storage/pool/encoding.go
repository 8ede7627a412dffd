package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/satchel-csi/satchel/internal/volume"
)

const (
	// formatVersion is written in every file. A higher one is refused.
	formatVersion = 1
	maxRecordSize = 64 << 10
	tempSuffix    = ".tmp"
)

// errNewer marks a file that only a later release understands.
var errNewer = errors.New("upgrade Satchel to use it")

type identity struct {
	Version int           `json:"version"`
	ID      volume.PoolID `json:"id"`
}

// record is the file beside an image. Damage that leaves valid JSON, such as a
// changed letter in "formatted", must not pass for an unformatted volume, so
// a checksum covers the bytes of Image exactly as they stand in the file.
type record struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"`
	Image   json.RawMessage `json:"image"`
}

func checkVersion(data []byte) error {
	var header struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return err
	case header.Version > formatVersion:
		return fmt.Errorf("it has format version %d and this release reads up to %d: %w",
			header.Version, formatVersion, errNewer)
	case header.Version < 1:
		return errors.New("it has no format version")
	}
	return nil
}

func readIdentity(root *os.Root) (volume.PoolID, error) {
	data, err := readFile(root, identityFile)
	if err != nil {
		return "", err
	}
	var id identity
	if err = checkVersion(data); err == nil {
		err = json.Unmarshal(data, &id)
	}
	if err == nil && id.ID == "" {
		err = errors.New("it has no id")
	}
	if err != nil {
		return "", fmt.Errorf("read %s: %w", identityFile, err)
	}
	return id.ID, nil
}

func writeIdentity(root *os.Root, id volume.PoolID) error {
	data, err := json.Marshal(identity{Version: formatVersion, ID: id})
	if err != nil {
		return err
	}
	return writeFile(root, identityFile, data)
}

func encodeRecord(img volume.Image) ([]byte, error) {
	body, err := json.Marshal(toV1(img))
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(record{Version: formatVersion, CRC32: crc32.ChecksumIEEE(body), Image: body})
	if len(data) >= maxRecordSize {
		return nil, volume.ErrInvalid.Errorf("the name and parameters of %s take more than %d bytes", img.ID, maxRecordSize)
	}
	return data, err
}

func decodeRecord(id volume.ID, data []byte) (volume.Image, error) {
	if err := checkVersion(data); err != nil {
		return volume.Image{}, err
	}
	var rec record
	if err := json.Unmarshal(data, &rec); err != nil {
		return volume.Image{}, err
	}
	if crc32.ChecksumIEEE(rec.Image) != rec.CRC32 {
		return volume.Image{}, errors.New("its checksum does not match")
	}
	img, err := decodeV1(rec.Image)
	if err != nil {
		return volume.Image{}, err
	}
	if img.ID != id {
		return volume.Image{}, fmt.Errorf("it describes %q", img.ID)
	}
	return img, checkImage(img)
}

func checkImage(img volume.Image) error {
	switch {
	case !img.ID.Valid():
		return fmt.Errorf("its id %q is not valid", img.ID)
	case img.Spec.Size <= 0 || img.Spec.Size > volume.MaxSize:
		return fmt.Errorf("its size %d is not valid", img.Spec.Size)
	case !slices.Contains([]volume.Format{volume.Ext4, volume.XFS, volume.Block}, img.Spec.Format):
		return fmt.Errorf("its format %q is not valid", img.Spec.Format)
	case !img.State.In(volume.States()...):
		return fmt.Errorf("its state %q is not valid", img.State)
	}
	return nil
}

func readFile(dir *os.Root, name string) ([]byte, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordSize+1))
	if len(data) > maxRecordSize {
		return nil, fmt.Errorf("%s has more than %d bytes", name, maxRecordSize)
	}
	return data, err
}

// writeFile replaces a file durably. After a crash or an error, the file has
// either its old contents or its new ones.
func writeFile(dir *os.Root, name string, data []byte) error {
	temp, err := dir.OpenFile(name+tempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = temp.Write(append(data, '\n'))
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = dir.Rename(name+tempSuffix, name)
	}
	if err != nil {
		return errors.Join(err, removeFile(dir, name+tempSuffix))
	}
	return syncDir(dir)
}

func removeFile(dir *os.Root, name string) error {
	if err := dir.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func syncDir(dir *os.Root) error { return syncFile(dir, ".") }

func syncFile(dir *os.Root, name string) error {
	file, err := dir.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// ReadRecord reads a record's file without opening its pool, which a running driver has locked.
func ReadRecord(path string) (volume.Image, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return volume.Image{}, err
	}
	return decodeRecord(volume.ID(strings.TrimSuffix(filepath.Base(path), recordSuffix)), data)
}
