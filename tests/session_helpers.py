"""Helpers that give a session synthetic images, ground-truth labels and models."""

from napari_clm.core.landmarks import Landmarks
from tests import synthetic
from tests.dataset_files import write_synthetic_images


def write_unlabeled_images(directory):
    """Write 000.png to 007.png, each seeded by its number, without labels."""
    write_synthetic_images(directory, range(8), labeled=False)
    return directory


def make_ground_truth(seed):
    return Landmarks.at(synthetic.make_synthetic_image(seed)[1])


def import_ground_truth(session, seeds, **options):
    """Import the ground truth of the images with these `seeds`, and wait for training."""
    labels = {session.navigator.images[seed].id: make_ground_truth(seed) for seed in seeds}
    session.data.import_labels(labels, synthetic.SCHEME, **options)
    session.jobs.wait_until_idle()


def store_and_select_model(session, name, model):
    """Store `model` in the project, and select it."""
    stored = session.project.models.add_model(name, model)
    session.models.select_model(stored.id, model)
    return stored
