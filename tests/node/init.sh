#!/bin/sh
# A guest's first process. The kernel's command line gives NUMBER, 1 or 2; with none, the guest imports images and stops.
set -ex
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mountpoint -q /dev || mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a virtio_pci virtio_net virtio_blk overlay bridge br_netfilter veth nf_conntrack
ip link set lo up

if [ -z "$NUMBER" ]; then
  containerd &
  until ctr version; do sleep 1; done
  for archive in /dev/vd?; do ctr --namespace k8s.io images import "$archive"; done
  sync
  mount -o remount,ro / || echo u >/proc/sysrq-trigger
  echo "the images are imported"
  busybox reboot -f
fi

other=$((3 - NUMBER))
hostname "node-$NUMBER"
echo 1 >/proc/sys/net/ipv4/ip_forward
# eth0 leads to the forwarded ports and nowhere else. eth1 leads to the other guest.
ip address add 10.0.2.15/24 dev eth0
ip address add "192.168.77.$NUMBER/24" dev eth1
ip link set eth0 up
ip link set eth1 up
ip route add default via 10.0.2.2
ip route add "10.244.$other.0/24" via "192.168.77.$other"
iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE
tar -xf /dev/vda -C /

containerd --log-level warn &
prometheus-node-exporter --collector.disable-defaults --collector.cpu --collector.meminfo --collector.uname \
  --collector.pressure --web.disable-exporter-metrics --log.level warn &
kube-proxy --kubeconfig /etc/kubernetes/kubeconfig --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 \
  --nodeport-addresses 10.0.2.0/24 &
until ctr version; do sleep 1; done
# With an external cloud provider the kubelet leaves the node's addresses alone, so the test can add its own.
exec kubelet --config /etc/kubernetes/kubelet.json --kubeconfig /etc/kubernetes/kubeconfig \
  --node-ip "192.168.77.$NUMBER" --cloud-provider external
