#include "tests/support/network.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    int count, hosts[MOST_HOSTS];
    int bridge;  /* its namespace */
    int control; /* a socket in there, through which any process can change the bridge */
    int taps[MOST_HOSTS], slow_switch; /* if that process takes the bridge's place */
} network;

__attribute__((format(printf, 2, 3))) static bool write_file(const char *path, const char *format,
                                                             ...) {
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    va_list values;
    va_start(values, format);
    (void)vfprintf(file, format, values);
    va_end(values);
    return fclose(file) == 0;
}

bool namespace_enter(int kind) {
    const unsigned user = geteuid(), group = getegid();
    return unshare(kind) == 0 ||
           (unshare(CLONE_NEWUSER | kind) == 0 && write_file("/proc/self/setgroups", "deny") &&
            write_file("/proc/self/uid_map", "0 %u 1", user) &&
            write_file("/proc/self/gid_map", "0 %u 1", group));
}

static int enter_new_namespace(void) {
    return namespace_enter(CLONE_NEWNET) ? open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC) : -1;
}

bool network_configure(const char *format, ...) {
    /* NOLINTNEXTLINE(cert-env33-c): the command is fixed. */
    FILE *ip = popen("PATH=$PATH:/usr/sbin:/sbin exec ip -batch -", "we");
    if (!ip)
        return false;
    va_list values;
    va_start(values, format);
    (void)vfprintf(ip, format, values);
    va_end(values);
    const int status = pclose(ip);
    errno = EIO;
    return status == 0;
}

static bool add_host(int host) {
    network.hosts[host] = enter_new_namespace();
    network.count += network.hosts[host] >= 0;
    return network.hosts[host] >= 0 &&
           network_configure("link add name eth0 type veth peer name port%d netns /proc/%d/fd/%d\n"
                             "address add 192.0.2.%d/24 dev eth0\n"
                             "address add 2001:db8::%d/64 dev eth0 nodad\n"
                             "link set dev eth0 up\n"
                             "link set dev lo up\n",
                             host, (int)getpid(), network.bridge, host + 1, host + 1) &&
           setns(network.bridge, CLONE_NEWNET) == 0 &&
           network_configure("link set dev port%d master bridge up\n", host);
}

bool network_create(int hosts) {
    network.bridge = enter_new_namespace();
    if (network.bridge < 0)
        return false;
    network.control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool made = network_configure("link add name bridge up type bridge mcast_snooping 0\n"
                                  "link set dev lo up\n");
    for (int host = 0; host < hosts && made; host++)
        made = add_host(host);
    return made;
}

/* Large packets spare the switch, which shares the cores with the ranks. */
bool network_create_with(int hosts, network_link link) {
    if (link.delay + link.jitter + link.loss == 0)
        return network_create(hosts);
    bool made = network_create(0);
    for (int host = 0; host < hosts && made; host++)
        made = (network.hosts[network.count++] = enter_new_namespace()) >= 0 &&
               (network.taps[host] = slow_switch_make_port()) >= 0 &&
               network_configure(
                   "link set dev eth0 address 02:00:00:00:00:0%d mtu 65000 txqueuelen 10000 up\n"
                   "address add 192.0.2.%d/24 dev eth0\n"
                   "link set dev lo up\n",
                   host, host + 1);
    if (!made || setns(network.bridge, CLONE_NEWNET) != 0)
        return false;
    network.slow_switch = slow_switch_start(hosts, network.taps, link);
    for (int host = 0; host < hosts; host++)
        close(network.taps[host]);
    return network.slow_switch > 0;
}

void network_release(void) {
    if (network.slow_switch > 0 && kill(network.slow_switch, SIGKILL) == 0)
        waitpid(network.slow_switch, NULL, 0);
    network.slow_switch = 0;
    while (network.count)
        close(network.hosts[--network.count]);
    close(network.control);
    close(network.bridge);
}

bool network_replace_file(const char *path, const char *text) {
    char stand_in[] = "/tmp/gradwire-host-XXXXXX";
    const int file = mkstemp(stand_in);
    if (file < 0)
        return false;
    /* Nothing can be mounted over an earlier stand-in, whose file is gone. */
    (void)umount(path);
    const bool replaced =
        write(file, text, strlen(text)) > 0 && mount(stand_in, path, "none", MS_BIND, NULL) == 0;
    unlink(stand_in);
    close(file);
    return replaced;
}

/* As on Debian, a host's own name gives it a loopback address. No name server is ever asked. */
static bool name_hosts(int own) {
    char text[64 * MOST_HOSTS] = "127.0.0.1 localhost\n", name[16];
    for (int host = 0; host < network.count; host++)
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), "%s.%d host%d\n",
                       host == own ? "127.0.1" : "192.0.2", host == own ? 1 : host + 1, host);
    (void)snprintf(name, sizeof name, "host%d", own);
    return sethostname(name, strlen(name)) == 0 && network_replace_file("/etc/hosts", text) &&
           network_replace_file("/etc/nsswitch.conf", "hosts: files\n");
}

/* UCX finds interfaces in /sys, which shows those of the namespace that mounted it. */
bool network_enter(int host) {
    return setns(network.hosts[host], CLONE_NEWNET) == 0 &&
           unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0 &&
           mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("sysfs", "/sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) ==
               0 &&
           name_hosts(host);
}

/* If both ends of a link had the same index, the kernel would take a second to bring it up. */
bool network_add_interface(int host, const char *name) {
    const int own = network.hosts[host];
    return network_configure("link add name %s index 1000 up type veth peer name %s-%d "
                             "netns /proc/%d/fd/%d\n",
                             name, name, host, (int)getpid(), network.bridge) &&
           setns(network.bridge, CLONE_NEWNET) == 0 &&
           network_configure("link set dev %s-%d master bridge up\n", name, host) &&
           setns(own, CLONE_NEWNET) == 0;
}

static bool change_port(int host, unsigned long request) {
    struct ifreq port = {0};
    (void)snprintf(port.ifr_name, sizeof port.ifr_name, "port%d", host);
    if (ioctl(network.control, SIOCGIFINDEX, &port) != 0)
        return false;
    strcpy(port.ifr_name, "bridge");
    return ioctl(network.control, request, &port) == 0;
}

bool network_cut(int host) {
    return change_port(host, SIOCBRDELIF);
}

bool network_mend(int host) {
    return change_port(host, SIOCBRADDIF);
}

int64_t network_bytes_sent(void) {
    char text[32];
    FILE *file = fopen("/sys/class/net/eth0/statistics/tx_bytes", "re");
    if (!file)
        return -1;
    const int64_t bytes = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : -1;
    (void)fclose(file);
    return bytes;
}
