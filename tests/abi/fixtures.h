/*
 * Live handles of every kind. Each is new and as small as can be: one rank, one element, one
 * parameter, one entry. So 0 is a valid index and 1 a valid count everywhere.
 */
#pragma once

/* The name of the parameter, and of the folder that holds a saved checkpoint. */
#define FIXTURE_NAME "weight"

/* How many different handles of this kind there are to choose from. */
int fixture_variants(const char *kind);
void *fixture_make(const char *kind, int variant);

/* A DLManagedTensor that nobody owns yet. */
void *fixture_dlpack(void);

/* Takes over a handle's reference, or a DLManagedTensor if `kind` is "void". */
void *fixture_keep(const char *kind, void *owned);
/* Ends pending work, and releases all that was made or kept. */
void fixtures_release(void);
