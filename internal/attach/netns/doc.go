// Package netns is the kernel's side of a host's network: the settings, TUN
// devices, addresses and routes of a network namespace. It is empty on systems
// other than Linux.
//
// A [Namespace] is used by a process inside the namespace. The descriptor of a
// device that it makes can be passed out, to be read and written as a [Device].
package netns
