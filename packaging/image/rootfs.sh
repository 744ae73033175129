#!/bin/sh
# Fills a folder with the image's files: the binary, and the parts of this machine's C library that it needs.
set -eu
binary=$1
root=$2

install -D "$binary" "$root/usr/bin/nodegate"

libraries=$(ldd "$binary" | grep -o '/[^ ]*')
libc_folder=$(dirname "$(echo "$libraries" | grep '/libc\.so')")
# NVIDIA's library, which is loaded from the host, links to the first four. Before glibc 2.34, names need the rest.
for name in libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1 libnss_dns.so.2 libnss_files.so.2 libresolv.so.2; do
  libraries="$libraries $libc_folder/$name"
done
for file in $libraries /usr/share/doc/libc6/copyright /usr/share/doc/libgcc-s1/copyright; do
  if [ -e "$file" ]; then
    install -D "$file" "$root$file"
  fi
done

mkdir -p "$root/etc/nodegate" "$root/host"
echo 'root:x:0:0::/:' >"$root/etc/passwd"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
