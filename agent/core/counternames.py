"""What each driver calls the counters that we read. docs/counters.md names the sources.

A meaning has one or more spellings, and the first that the NIC has is taken. `a + b` is a sum.
`{}` stands for those of the eight priorities that the NIC shows.
"""

from collections.abc import Callable, Collection, Mapping
from enum import StrEnum, auto


class Meaning(StrEnum):
    RX_PACKETS = auto()
    TX_PACKETS = auto()
    RX_BYTES = auto()
    TX_BYTES = auto()
    CRC_ERRORS = auto()
    SYMBOL_ERRORS = auto()
    FEC_CORRECTED_BITS = auto()
    FEC_CORRECTED_BLOCKS = auto()
    FEC_UNCORRECTED_BLOCKS = auto()
    FEC_LANE_0 = auto()
    FEC_LANE_1 = auto()
    FEC_LANE_2 = auto()
    FEC_LANE_3 = auto()
    FEC_LANE_4 = auto()
    FEC_LANE_5 = auto()
    FEC_LANE_6 = auto()
    FEC_LANE_7 = auto()
    LINK_DOWNS = auto()
    RX_DISCARDS = auto()
    TX_DISCARDS = auto()
    TX_ERRORS = auto()
    RX_PAUSES = auto()
    TX_PAUSES = auto()
    RX_PFC_PAUSES = auto()
    TX_PFC_PAUSES = auto()
    RDMA_RX_PACKETS = auto()
    RDMA_TX_PACKETS = auto()
    RDMA_RX_BYTES = auto()
    RDMA_TX_BYTES = auto()
    SEQUENCE_ERRORS = auto()
    SEQUENCE_NAKS = auto()
    RETRIES = auto()
    RETRIES_EXCEEDED = auto()
    RX_CNPS = auto()
    TX_CNPS = auto()


LANES = tuple(meaning for meaning in Meaning if meaning.startswith("fec_lane_"))
PRIORITIES = range(8)

Table = Mapping[Meaning, tuple[str, ...]]
Plan = dict[Meaning, tuple[str, ...]]  # the names to add up, on one NIC
Counts = Mapping[Meaning, int | None]  # None: the NIC has it, and it could not be read


def _table(**rows: str) -> Table:
    return {Meaning(meaning): tuple(row.split(" | ")) for meaning, row in rows.items()}


# Each counts at the port, so frames that pass the kernel by are included.
ETHTOOL = {
    "mlx5": _table(
        rx_packets="rx_packets_phy",
        tx_packets="tx_packets_phy",
        rx_bytes="rx_bytes_phy",
        tx_bytes="tx_bytes_phy",
        crc_errors="rx_crc_errors_phy",
        symbol_errors="rx_pcs_symbol_err_phy | rx_symbol_err_phy",
        fec_corrected_bits="rx_corrected_bits_phy",
        **{lane: f"rx_err_lane_{number}_phy" for number, lane in enumerate(LANES)},
        link_downs="link_down_events_phy",
        rx_discards="rx_discards_phy",
        tx_discards="tx_discards_phy",
        tx_errors="tx_errors_phy",
        rx_pauses="rx_pause_ctrl_phy",
        tx_pauses="tx_pause_ctrl_phy",
        rx_pfc_pauses="rx_prio{}_pause",
        tx_pfc_pauses="tx_prio{}_pause",
    ),
    "bnxt": _table(
        rx_packets="rx_good_frames",
        tx_packets="tx_good_frames",
        rx_bytes="rx_bytes",
        tx_bytes="tx_bytes",
        crc_errors="rx_fcs_err_frames",
        symbol_errors="rx_pcs_symbol_err",
        fec_corrected_bits="rx_corrected_bits",
        fec_corrected_blocks="rx_fec_corrected_blocks",
        fec_uncorrected_blocks="rx_fec_uncorrectable_blocks",
        link_downs="link_down_events",
        rx_discards="rx_stat_discard",
        tx_discards="tx_stat_discard",
        tx_errors="tx_err",
        rx_pauses="rx_pause_frames",
        tx_pauses="tx_pause_frames",
        rx_pfc_pauses="rx_pfc_frames",
        tx_pfc_pauses="tx_pfc_frames",
    ),
    "ice": _table(
        rx_packets="rx_unicast.nic + rx_multicast.nic + rx_broadcast.nic",
        tx_packets="tx_unicast.nic + tx_multicast.nic + tx_broadcast.nic",
        rx_bytes="rx_bytes.nic",
        tx_bytes="tx_bytes.nic",
        crc_errors="rx_crc_errors.nic",
        symbol_errors="illegal_bytes.nic",
        rx_discards="rx_dropped.nic",
        tx_discards="tx_dropped_link_down.nic",
        tx_errors="tx_errors.nic",
        rx_pauses="link_xoff_rx.nic",
        tx_pauses="link_xoff_tx.nic",
        rx_pfc_pauses="rx_priority_{}_xoff.nic",
        tx_pfc_pauses="tx_priority_{}_xoff.nic",
    ),
    "i40e": _table(
        rx_packets="port.rx_unicast + port.rx_multicast + port.rx_broadcast",
        tx_packets="port.tx_unicast + port.tx_multicast + port.tx_broadcast",
        rx_bytes="port.rx_bytes",
        tx_bytes="port.tx_bytes",
        crc_errors="port.rx_crc_errors",
        symbol_errors="port.illegal_bytes",
        rx_discards="port.rx_discards | port.rx_dropped",
        tx_discards="port.tx_dropped_link_down",
        tx_errors="port.tx_errors",
        rx_pauses="port.link_xoff_rx",
        tx_pauses="port.link_xoff_tx",
        rx_pfc_pauses="port.rx_priority_{}_xoff_rx",
        tx_pfc_pauses="port.tx_priority_{}_xoff_tx",
    ),
}

# An interface's `statistics` folder. Its packets are only those that reached the kernel.
KERNEL = _table(
    rx_packets="rx_packets",
    tx_packets="tx_packets",
    rx_bytes="rx_bytes",
    tx_bytes="tx_bytes",
    crc_errors="rx_crc_errors",
    rx_discards="rx_missed_errors",
    tx_errors="tx_errors",
)

# Below a port of the InfiniBand class. Drivers borrow each other's names, so all are tried.
RDMA = {
    "standard": _table(
        rdma_rx_packets="counters/port_rcv_packets",
        rdma_tx_packets="counters/port_xmit_packets",
        rdma_rx_bytes="counters/port_rcv_data",
        rdma_tx_bytes="counters/port_xmit_data",
        crc_errors="counters/port_rcv_errors",
        symbol_errors="counters/symbol_error",
        link_downs="counters/link_downed",
        tx_discards="counters/port_xmit_discards",
    ),
    "mlx5": _table(
        sequence_errors="hw_counters/out_of_sequence",
        sequence_naks="hw_counters/packet_seq_err",
        retries="hw_counters/local_ack_timeout_err + hw_counters/roce_adp_retrans"
        " | hw_counters/local_ack_timeout_err",
        retries_exceeded="hw_counters/req_transport_retries_exceeded",
        rx_cnps="hw_counters/rp_cnp_handled",
        tx_cnps="hw_counters/np_cnp_sent",
    ),
    "bnxt_re": _table(
        rdma_rx_packets="hw_counters/rx_pkts",
        rdma_tx_packets="hw_counters/tx_pkts",
        rdma_rx_bytes="hw_counters/rx_bytes",
        rdma_tx_bytes="hw_counters/tx_bytes",
        sequence_errors="hw_counters/oos_drop_count",
        sequence_naks="hw_counters/seq_err_naks_rcvd",
        retries="hw_counters/to_retransmits",
        retries_exceeded="hw_counters/max_retry_exceeded",
        rx_cnps="hw_counters/rx_cnp_pkts",
        tx_cnps="hw_counters/tx_cnp_pkts | hw_counters/np_cnp_pkts",
    ),
    "irdma": _table(
        rdma_rx_packets="hw_counters/ip4InPkts + hw_counters/ip6InPkts",
        rdma_tx_packets="hw_counters/ip4OutPkts + hw_counters/ip6OutPkts",
        rdma_rx_bytes="hw_counters/ip4InOctets + hw_counters/ip6InOctets",
        rdma_tx_bytes="hw_counters/ip4OutOctets + hw_counters/ip6OutOctets",
        rx_cnps="hw_counters/cnpHandled",
        tx_cnps="hw_counters/cnpSent",
    ),
    # Its `link_downed` only repeats the carrier, which the core already damps.
    "rxe": _table(
        rdma_rx_packets="hw_counters/rcvd_pkts",
        rdma_tx_packets="hw_counters/sent_pkts",
        sequence_errors="hw_counters/out_of_seq_request",
        sequence_naks="hw_counters/rcvd_seq_err",
        retries="hw_counters/completer_retry_err",
        retries_exceeded="hw_counters/retry_exceeded_err",
    ),
}

_WORD_BYTES = {"counters/port_rcv_data": 4, "counters/port_xmit_data": 4}
# InfiniBand's counters stop at all ones. A device that has left the bus reads that way too.
_FULL = 2**32 - 1, 2**64 - 1
_NARROW = {
    "counters/link_downed": 2**8 - 1,
    "counters/port_rcv_errors": 2**16 - 1,
    "counters/port_xmit_discards": 2**16 - 1,
    "counters/symbol_error": 2**16 - 1,
}


def plan_for(table: Table, names: Collection[str]) -> Plan:
    return {
        meaning: found
        for meaning, spellings in table.items()
        if (found := next(filter(None, (_terms(each, names) for each in spellings)), None))
    }


def _terms(spelling: str, names: Collection[str]) -> tuple[str, ...]:
    if "{}" in spelling:
        return tuple(name for name in map(spelling.format, PRIORITIES) if name in names)
    terms = tuple(spelling.split(" + "))
    return terms if all(term in names for term in terms) else ()


def ethtool_plan(names: Collection[str]) -> tuple[str | None, Plan]:
    """The names tell the driver: text does not say which wrote it, and vendors' builds differ."""
    telling = set(names) - {name for spellings in KERNEL.values() for name in spellings}
    driver = max(ETHTOOL, key=lambda each: len(plan_for(ETHTOOL[each], telling)))
    if not plan_for(ETHTOOL[driver], telling):
        return None, {}
    return driver, plan_for(ETHTOOL[driver], names)


def rdma_plan(names: Collection[str]) -> Plan:
    plans = (plan_for(table, names) for table in reversed(RDMA.values()))
    return {meaning: terms for plan in plans for meaning, terms in plan.items()}


def translate(plan: Plan, read: Callable[[str], int | None]) -> dict[Meaning, int | None]:
    """Reads only what the plan names. A sum is unknown if any part of it is."""

    def value(name: str) -> int | None:
        number = read(name)
        if number is None or not 0 <= number < 2**64 or number in (*_FULL, _NARROW.get(name)):
            return None
        return number * _WORD_BYTES.get(name, 1)

    parts = {meaning: list(map(value, terms)) for meaning, terms in plan.items()}
    return {
        meaning: None if None in values else sum(filter(None, values))
        for meaning, values in parts.items()
    }
