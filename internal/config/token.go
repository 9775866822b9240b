package config

import (
	"errors"
	"os"
)

// ReadToken reads a credential from the file at a path that a user gave.
func ReadToken(path string) (string, error) {
	path, err := ExpandPath(path, "")
	if err != nil {
		return "", err
	}
	token, err := readSecret(path)
	if os.IsNotExist(err) { // The value may be the token itself, so it is not shown.
		return "", errors.New("there is no such file; give the path of the file that holds the token")
	}
	return token, err
}
