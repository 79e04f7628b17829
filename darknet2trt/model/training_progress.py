"""How far training had advanced when Darknet saved a weights file."""

from dataclasses import dataclass

from darknet2trt.model.cfg import Section, parse_int_prefix


@dataclass(frozen=True)
class TrainingProgress:
    """The image count in the weights header, and the training schedule in the cfg."""

    images_seen: int
    """0 if the weights are untrained, or an exporter did not record the count."""
    batch: int
    burn_in: int
    """The number of iterations over which Darknet raises the learning rate from 0."""

    @classmethod
    def from_net_section(cls, net_section: Section, images_seen: int) -> "TrainingProgress":
        """Read the schedule leniently, because an invalid value does not affect inference."""
        batch, burn_in = (
            parse_int_prefix(net_section.get_line(key).value) for key in ("batch", "burn_in")
        )
        return cls(images_seen, max(batch, 1), burn_in)

    @property
    def iteration_count(self) -> int:
        return self.images_seen // self.batch

    @property
    def ended_in_burn_in(self) -> bool:
        return 0 < self.images_seen <= self.burn_in * self.batch
