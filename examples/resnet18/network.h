/* ResNet-18, with the names that torchvision and timm give its weights. */
#ifndef RESNET18_NETWORK_H
#define RESNET18_NETWORK_H

#include "checkpoint.h"
#include "engine.h"

/* Adds the steps from a u8 RGB image to the probability of each class, and gives those. */
const ops_tensor *add_resnet18(engine *e, const checkpoint *file, const ops_tensor *image);

#endif
