// Leaves a search's empty fields out of its address, so that the address is fit to share.
document.querySelector("form.search").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});
