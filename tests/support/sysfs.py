"""A made-up /sys with NICs and RDMA devices, in the kernel's formats."""

from ipaddress import ip_address

EMPTY_GID = ":".join(["0000"] * 8)


def write(folder, files):
    """Whole files appear at once, since an agent may be reading."""
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(".new")
        scratch.write_text(f"{value}\n")
        scratch.replace(path)


def add_nic(sysfs, interface, packets=0, crc_errors=0):
    folder = sysfs / "class/net" / interface
    write(folder / "statistics", {"rx_packets": packets, "rx_crc_errors": crc_errors})
    return folder


def add_port(sysfs, device, interface, number=1):
    folder = sysfs / f"class/infiniband/{device}/ports/{number}"
    counters = ["port_rcv_packets", "port_rcv_data", "port_rcv_errors", "symbol_error"]
    retries = ["local_ack_timeout_err", "packet_seq_err", "out_of_sequence", "np_cnp_sent"]
    write(
        folder,
        {
            "link_layer": "Ethernet",
            "state": "4: ACTIVE",
            "phys_state": "5: LinkUp",
            "rate": "2.5 Gb/sec (1X SDR)",
            "counters/link_downed": 0,
            **{f"counters/{name}": 0 for name in counters},
            **{f"hw_counters/{name}": 0 for name in retries},
            **{f"gids/{index}": EMPTY_GID for index in range(12)},
            **({"gid_attrs/ndevs/0": interface} if interface else {}),
        },
    )
    return folder


def place_gid(port, address, index):
    """As the kernel does, with the RoCE v1 entry just before. None takes the address away."""
    gid = bytes(10) + b"\xff\xff" + ip_address(address).packed
    text = gid[-16:].hex(":", 2)
    for path in list((port / "gids").iterdir()):
        if path.read_text().strip() == text:
            write(port, {f"gids/{path.name}": EMPTY_GID})
    for at, kind in [(index - 1, "IB/RoCE v1"), (index, "RoCE v2")] if index else []:
        write(port, {f"gid_attrs/types/{at}": kind, f"gids/{at}": text})
