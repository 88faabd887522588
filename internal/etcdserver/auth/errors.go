package auth

import "errors"

// Why a caller is refused.
var (
	ErrNoUser           = errors.New("the user's name is empty")
	ErrInvalidToken     = errors.New("the token is unknown, void or expired")
	ErrOldToken         = errors.New("users or roles have changed since the token was signed")
	ErrPermissionDenied = errors.New("the user lacks the permission")
)

// Why a login is refused.
var (
	ErrNotEnabled  = errors.New("auth is off")
	ErrLoginFailed = errors.New("the user or the password is wrong")
	ErrNoPassword  = errors.New("the user takes no password")
	ErrCannotSign  = errors.New("this member has no key to sign tokens with")
)

// Why a change is refused.
var (
	ErrNoRootUser           = errors.New("there is no user root")
	ErrNoRootRole           = errors.New("the user root lacks the role root")
	ErrUserExists           = errors.New("the user already exists")
	ErrUserNotFound         = errors.New("the user does not exist")
	ErrNoRole               = errors.New("the role's name is empty")
	ErrRoleExists           = errors.New("the role already exists")
	ErrRoleNotFound         = errors.New("the role does not exist")
	ErrRoleNotGranted       = errors.New("the user does not have the role")
	ErrNoPermission         = errors.New("no permission was given")
	ErrPermissionNotGranted = errors.New("the role does not have the permission")
	ErrInvalidChange        = errors.New("the change would lock root out, or grants a range with no keys")
)
