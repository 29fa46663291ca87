package agenttest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// launcher is the name under which a test binary starts a copy of itself inside
// a new namespace. The copy hands back the model's socket and becomes the agent.
const launcher = "agenttest-launcher"

func init() {
	if os.Args[0] == launcher {
		fmt.Fprintln(os.Stderr, launcher+":", launch(os.Args[1:]))
		os.Exit(125)
	}
}

func launch(argv []string) error {
	const parent = 3
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	err = errors.Join(
		unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback),
		unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: modelPort}),
		unix.Listen(socket, 64),
	)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Sendmsg(parent, []byte{0}, unix.UnixRights(socket), nil, 0), unix.Close(parent)); err != nil {
		return err
	}
	return unix.Exec(argv[0], argv, os.Environ())
}

// startIsolated starts cmd in a network namespace of its own, and returns the
// listener at [modelURL] there.
func startIsolated(cmd *exec.Cmd) (net.Listener, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	cmd.Path, cmd.Args, cmd.ExtraFiles = "/proc/self/exe", append([]string{launcher, cmd.Path}, cmd.Args[1:]...), []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return nil, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil || n == 0 {
		return nil, errors.Join(err, cmd.Wait(), fmt.Errorf("%s", cmd.Stderr))
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil {
		return nil, err
	}
	sockets, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(sockets[0]), "model")
	defer socket.Close()
	return net.FileListener(socket)
}
