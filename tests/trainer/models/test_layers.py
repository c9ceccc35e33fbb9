import numpy as np
import torch

from tieline_trainer.models.layers import FeatureExtractor


def test_pooled_features_depend_only_on_the_lines_of_their_region(run):
    model_spec = run.model_spec
    specs = [region.observation_spec for region in model_spec.regions]
    slices = model_spec.observation_spec.slices
    features, report_index = FeatureExtractor(model_spec, specs), np.concatenate([spec.index for spec in specs])
    for line in range(model_spec.case.grid.lines):
        observation = torch.zeros(1, model_spec.observation_spec.size)
        observation[0, slices["loading"].start + line], observation[0, slices["overloaded"].start + line] = 1.05, 2
        pooled_features = features(observation[:, report_index])[0, len(features.index) :]
        observes_line = np.array([line in spec.layout["loading"] for spec in specs])
        assert ((pooled_features > 0).numpy() == observes_line[features.spec_indices[len(features.index) :]]).all()
